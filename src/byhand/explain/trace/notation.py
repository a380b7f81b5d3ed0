"""Write formulas as text, as LaTeX or for a spreadsheet. A notation is a table of templates."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from byhand.engines.plain.softmax import is_masked

# How tightly things bind. A negative number is loosest, so that it always gets its brackets.
SIGNED, COMPARED, ADDED, MULTIPLIED, RAISED, ATOM = range(6)


class Written(NamedTuple):
    text: str
    binding: int = ATOM


class Rule(NamedTuple):
    template: str  # with a # for each operand
    binding: int = ATOM
    needs: tuple[int, ...] = ()  # an operand that binds less tightly gets brackets


def _infix(symbol: str, binding: int) -> Rule:
    return Rule(f"#{symbol}#", binding, (binding, binding + 1))


@dataclass(frozen=True)
class Notation:
    rules: Mapping[str, Rule]
    brackets: str  # a template, like the rules
    naming: Callable[[str], str]
    numeral: Callable[[str], str]  # from Python's way of writing a number

    def name(self, name: str) -> Written:
        return Written(self.naming(name))

    def number(self, digits: str) -> Written:
        return Written(self.numeral(digits), SIGNED if digits[0] == "-" else ATOM)

    def constant(self, value: float) -> Written:
        return self.number("-inf" if is_masked(value) else f"{value:.6g}")

    def apply(self, function: str, operands: Sequence[Written]) -> Written:
        if function == "power" and f"power {operands[1].text}" in self.rules:
            function, operands = f"power {operands[1].text}", operands[:1]
        if function not in self.rules:  # from a user's own op
            return Written(self.naming(function) + self.bracketed(self.listed(operands)))
        template, binding, needs = self.rules[function]
        text, *rest = template.split("#")
        for index, (operand, after) in enumerate(zip(operands, rest, strict=False)):
            is_loose = index < len(needs) and operand.binding < needs[index]
            begins_a_sum = operand.binding == SIGNED and not text and binding == ADDED  # −1 + 2
            text += self.bracketed(operand.text) if is_loose and not begins_a_sum else operand.text
            text += after
        return Written(text, binding)

    def total(self, terms: Sequence[Written]) -> Written:
        if len(terms) < 2:
            return terms[0] if terms else self.number("0")
        plus = self.rules["add"].template.strip("#")
        later = (self.bracketed(x.text) if x.binding <= ADDED else x.text for x in terms[1:])
        return Written(plus.join([terms[0].text, *later]), ADDED)

    def listed(self, operands: Sequence[Written]) -> str:
        return ", ".join(operand.text for operand in operands)

    def bracketed(self, text: str) -> str:
        return self.brackets.replace("#", text)


def figure(value: float, decimals: int = 4) -> str:
    """A number to so many decimals or, if it is small, to so many significant digits."""
    if is_masked(value):
        return "-inf"
    if 0 < abs(value) < 0.1:
        return f"{value:.{decimals}g}"
    return f"{value + 0.0:.{decimals}f}".rstrip("0").removesuffix(".")


_SHARED = {
    "add": _infix(" + ", ADDED),
    "maximum": Rule("max(#, #)"),
    "minimum": Rule("min(#, #)"),
    "absolute": Rule("abs(#)"),
    "greater": _infix(" > ", COMPARED),
    "less": _infix(" < ", COMPARED),
    "equal": Rule("equal(#, #)"),  # = stands between the lines of the arithmetic
}

TEXT = Notation(
    {
        **_SHARED,
        "subtract": _infix(" − ", ADDED),
        "multiply": _infix(" × ", MULTIPLIED),
        "divide": _infix(" / ", MULTIPLIED),
        "matmul": _infix(" @ ", MULTIPLIED),
        "negative": Rule("−#", SIGNED, (RAISED,)),
        "power": Rule("#^#", RAISED, (ATOM, ATOM)),
        "power 2": Rule("#²", RAISED, (ATOM,)),
        "power 0.5": Rule("√#", RAISED, (ATOM,)),
        "sqrt": Rule("√#", RAISED, (ATOM,)),
        "log": Rule("ln(#)"),
        "where": Rule("if(#, #, #)"),
        "sum": Rule("Σ(#)"),
        "transpose": Rule("#ᵀ", RAISED, (ATOM,)),
        "mask": Rule("#, or # where masked", COMPARED),
        "greater_equal": _infix(" ≥ ", COMPARED),
        "less_equal": _infix(" ≤ ", COMPARED),
        "not_equal": _infix(" ≠ ", COMPARED),
        "join": Rule("[#]"),
        "pad": Rule("#, padded with #", COMPARED),
        "interleave": Rule("# and #, in alternate columns", COMPARED),
        "rows": Rule("rows of #", COMPARED, (RAISED,)),
    },
    brackets="(#)",
    naming=str,
    numeral=lambda digits: "−∞" if digits == "-inf" else digits.replace("-", "−"),
)


def _latex_name(name: str) -> str:
    for symbol, latex in {"_": r"\_", "∇": r"\nabla", "ε": r"\epsilon", "ᵀ": r"^\top"}.items():
        name = name.replace(symbol, f"}}{latex}\\text{{")
    return rf"\text{{{name}}}".replace(r"\text{}", " ").strip()


def _latex_numeral(digits: str) -> str:
    mantissa, _, power = digits.partition("e")
    if not power:
        return digits.replace("inf", r"\infty")
    return rf"{{{mantissa}\text{{e}}{{{int(power)}}}}}"


LATEX = Notation(
    {
        **_SHARED,
        "maximum": Rule(r"\max(#, #)"),
        "subtract": _infix(" - ", ADDED),
        "multiply": _infix(r" \times ", MULTIPLIED),
        "divide": Rule(r"\frac{#}{#}", RAISED),
        "matmul": _infix(r" \cdot ", MULTIPLIED),
        "negative": Rule("-#", SIGNED, (RAISED,)),
        "power": Rule("#^{#}", RAISED, (ATOM,)),
        "power 0.5": Rule(r"\sqrt{#}", RAISED),
        "sqrt": Rule(r"\sqrt{#}", RAISED),
        "log": Rule(r"\ln(#)"),
        "where": Rule(r"\text{if}(#, #, #)"),
        "sum": Rule(r"\sum\left(#\right)"),
        "transpose": Rule(r"#^\top", RAISED, (ATOM,)),
        "mask": Rule(r"#\text{, or }#\text{ where masked}", COMPARED),
        "interleave": Rule(r"#\text{ and }#\text{, in alternate columns}", COMPARED),
        "rows": Rule(r"\text{rows of }#", COMPARED, (RAISED,)),
        "greater_equal": _infix(r" \ge ", COMPARED),
        "less_equal": _infix(r" \le ", COMPARED),
        "not_equal": _infix(r" \ne ", COMPARED),
        "join": Rule(r"\left[#\right]"),
        "pad": Rule(r"#\text{, padded with }#", COMPARED),
    },
    brackets=r"\left(#\right)",
    naming=_latex_name,
    numeral=_latex_numeral,
)

SPREADSHEET = Notation(
    {
        "add": _infix("+", ADDED),
        "subtract": _infix("-", ADDED),
        "multiply": _infix("*", MULTIPLIED),
        "divide": _infix("/", MULTIPLIED),
        "greater": _infix(">", COMPARED),
        "greater_equal": _infix(">=", COMPARED),
        "less": _infix("<", COMPARED),
        "less_equal": _infix("<=", COMPARED),
        "equal": _infix("=", COMPARED),
        "not_equal": _infix("<>", COMPARED),
        "negative": Rule("-#", SIGNED, (ATOM,)),  # a spreadsheet reads -x^2 as (-x)^2
        "power": Rule("#^#", RAISED, (ATOM, ATOM)),
        "power 0.5": Rule("SQRT(#)"),
        "log": Rule("LN(#)"),
        "log2": Rule("LOG(#,2)"),
        "log1p": Rule("LN(1+#)", ATOM, (ADDED,)),
        "expm1": Rule("(EXP(#)-1)"),
        "absolute": Rule("ABS(#)"),
        "floor": Rule("INT(#)"),
        "ceil": Rule("(-INT(-#))", ATOM, (ATOM,)),
        "arctan": Rule("ATAN(#)"),
        "maximum": Rule("MAX(#,#)"),
        "minimum": Rule("MIN(#,#)"),
        "where": Rule("IF(#,#,#)"),
    },
    brackets="(#)",
    naming=str.upper,
    numeral=str.upper,
)
