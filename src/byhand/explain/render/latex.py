"""The walkthrough as a LaTeX document, for pdfLaTeX, XeLaTeX or LuaLaTeX."""

import re
import unicodedata
from dataclasses import replace

from byhand.explain.render.abridge import Selection
from byhand.explain.render.document import Block, Cells, Grid, Lines, Words, document, on_paper
from byhand.explain.trace.notation import LATEX
from byhand.explain.trace.step import Record

PREAMBLE = r"""\documentclass[10pt]{article}
\usepackage[margin=2cm]{geometry}
\usepackage{iftex,mathtools,parskip}
% \unicode{code}{character}: pdfLaTeX has only Latin letters, so it prints the code of any other.
\ifPDFTeX
  \usepackage[T1]{fontenc}
  \usepackage{lmodern}
  \newcommand{\unicode}[2]{{\scriptsize[U+#1]}}
\else
  \usepackage{fontspec} % For another script, add a font that has it: \setmainfont{...}
  \newcommand{\unicode}[2]{\iffontchar\font"#1 #2\else{\scriptsize[U+#1]}\fi}
\fi
\setcounter{MaxMatrixCols}{40}
\setcounter{secnumdepth}{0}
% \column{a number as wide as the column}{its label}
\newcommand{\column}[2]{\hphantom{#1}\mathllap{\text{\scriptsize #2}}}
\raggedright
\begin{document}"""
LEGEND = (
    r"$x \cdot y$ is a matrix product, $x \times y$ works cell by cell, "
    r"and $\nabla x$ is the gradient of the loss by $x$."
)
_MATHS = {
    **{"×": r"\times", "−": "-", "∞": r"\infty", "√": r"\surd", "∇": r"\nabla", "Σ": r"\Sigma"},
    **{"ᵀ": r"^\top", "²": "^2", "ˣ": "^x", "₁": "_1", "₂": "_2", "·": r"\cdot", "∂": r"\partial"},
    **{"ε": r"\epsilon", "β": r"\beta", "σ": r"\sigma", "μ": r"\mu", "≈": r"\approx"},
    **{"↵": r"\hookleftarrow", "⇥": r"\rightarrow", "→": r"\rightarrow", "±": r"\pm"},
}
SYMBOLS = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*-"},  # after \\ they are options, and -- is a dash
    **{sign: f"\\ensuremath{{{maths}}}" for sign, maths in _MATHS.items()},
    **{"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"},
    **{"'": r"\textquotesingle{}", '"': r"\textquotedbl{}", "␣": r"\textvisiblespace{}"},
    "…": r"\dots{}",
}


def escaped(text: str) -> str:
    return "".join(SYMBOLS.get(c) or (c if _is_latin(c) else _coded(c)) for c in text)


def _is_latin(character: str) -> bool:
    letter = unicodedata.normalize("NFD", character)[0]
    if " " <= letter <= "~" and character <= "ž":
        return True
    return character in "ßæÆøØœŒłŁ¿¡«»–—‘’“”"


def _coded(character: str) -> str:
    return f"\\unicode{{{ord(character):04X}}}{{{character if character.isprintable() else ''}}}"


# Plain brackets, unlike \left and \right, let a long line of arithmetic break.
NOTATION = replace(LATEX, brackets="(#)", naming=lambda name: rf"\text{{{escaped(name)}}}")


def latex(record: Record, selection: Selection) -> bytes:
    blocks = map(_written, on_paper(document(record, selection, NOTATION)))
    return "\n\n".join([PREAMBLE, *blocks, "\\end{document}\n"]).encode()


def _written(block: Block) -> str:
    match block:
        case Words("title", text):
            return rf"{{\LARGE\bfseries {escaped(text)}\par}}"
        case Words("section", text):
            return rf"\section{{{escaped(text)}}}"
        case Lines("step", [name, size]):
            return rf"\subsubsection{{\texttt{{{escaped(name)}}} \mdseries({escaped(size)})}}"
        case Words("legend", _):
            return LEGEND
        case Words("equation", equation):
            return rf"\qquad $\displaystyle {equation}$"
        case Words(_, text):
            return escaped(text)
        case Lines("facts", lines):
            return " \\\\\n".join(map(escaped, lines))
        case Lines(_, lines):
            return "\n\n".join(rf"\qquad $\displaystyle = {line}$" for line in lines)
        case Cells("matrix", rows):
            return _matrix(rows)
        case Cells(_, rows):
            body = _rows([list(map(escaped, row)) for row in rows])
            return f"\\begin{{tabular}}{{{'l' * len(rows[0])}}}\n{body}\n\\end{{tabular}}"


def _matrix(rows: Grid) -> str:
    (_, *header), *body = rows
    numbers = [list(map(_number, cells)) for _, *cells in body]
    labels = r" \\ ".join(rf"\text{{\scriptsize {escaped(row[0])}}}" for row in body)
    heads = []
    for column, label in enumerate(header):
        widest = max((row[column + 1] for row in body), key=len)
        if len(label) <= len(widest) + 2:
            heads.append(rf"\column{{{_number(widest)}}}{{{escaped(label)}}}")
        else:  # the label sets the width
            heads.append(rf"\text{{\scriptsize {escaped(label)}}}")
            numbers[0][column] = rf"\hphantom{{{heads[-1]}}}\mathllap{{{numbers[0][column]}}}"
    return (
        "\\[\n\\begin{array}{r@{\\;}c}\n"
        f"& \\begin{{matrix}} {' & '.join(heads)} \\end{{matrix}} \\\\\n"
        f"\\begin{{matrix*}}[r] {labels} \\end{{matrix*}} &\n"
        f"\\begin{{bmatrix*}}[r]\n{_rows(numbers)}\n\\end{{bmatrix*}}\n"
        "\\end{array}\n\\]"
    )


def _number(text: str) -> str:
    return LATEX.numeral(re.sub("[−-]∞", "-inf", text))


def _rows(rows: Grid) -> str:
    return " \\\\\n".join(" & ".join(row) for row in rows)
