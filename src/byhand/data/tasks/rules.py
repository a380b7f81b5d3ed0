"""The built-in tasks, and how each is spelt for the model.

People write `12+345=` and read `357`. The model may be trained on `012+345=` and `7530`.
"""

import operator
import re
import string
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import ClassVar

from byhand.errors import ByhandError, suggestion
from byhand.options import NumberFormat, TrainOptions
from byhand.settings import Whole, refuse_given

FROM_PYTHON = "(Python)"  # the name of a task that was given as a function or a list


@dataclass(frozen=True)
class Task:
    """A task of the user's own. The subclasses also know their rule, and can make examples."""

    name: str
    size: Whole = 0  # digits, length or modulus
    format: NumberFormat = "plain"

    size_flag: ClassVar[str] = ""
    usual_size: ClassVar[int] = 0
    largest_size: ClassVar[int] = 0
    symbols: ClassVar[str] = ""  # that the model must know, whichever examples are drawn

    def __post_init__(self) -> None:
        if self.size > self.largest_size:
            raise ByhandError(f"--{self.size_flag or 'size'} can be at most {self.largest_size:,}.")

    def spell(self, prompt: str) -> str:
        """What the model reads."""
        return prompt.strip() + "\n"  # so that it can tell where the prompt ends

    def spell_answer(self, answer: str) -> str:
        return answer

    def read_answer(self, text: str) -> str:
        """The reverse of `spell_answer`."""
        return text.strip()

    def facets(self, prompt: str) -> dict[str, int]:
        """What may make an example hard."""
        return {"length": len(prompt.rstrip("="))}

    def solve(self, prompt: str) -> str | None:
        return None

    def count(self) -> int:
        """How many prompts there are."""
        raise NotImplementedError

    def nth(self, number: int) -> str:
        raise NotImplementedError

    def draw(self, random: Random) -> str:
        return self.nth(random.randrange(self.count()))

    def longer(self) -> "Task | None":
        """The same task, a size larger."""
        return replace(self, size=self.size + 1) if 0 < self.size < self.largest_size else None


class TwoOperands(Task):
    SIGNS: ClassVar = {"addition": "+", "subtraction": "-", "multiplication": "*"}
    RULES: ClassVar = {"+": operator.add, "-": operator.sub, "*": operator.mul}

    @property
    def sign(self) -> str:
        return self.SIGNS.get(self.name, "+")

    def operands(self, prompt: str) -> tuple[int, int]:
        tidy = re.sub(r"[x×]", "*", prompt).replace("−", "-")
        number = r"\s*([0-9]{1,200})\s*"
        if found := re.fullmatch(rf"{number}{re.escape(self.sign)}{number}=?\s*", tidy):
            return int(found[1]), int(found[2])
        raise ByhandError(f"This model takes prompts such as 12{self.sign}7=, not {prompt!r}.")


class Arithmetic(TwoOperands):
    size_flag, usual_size, largest_size = "digits", 3, 50
    symbols = string.digits + "+-"

    def spell(self, prompt: str) -> str:
        # Padding puts each column's digits in the same places in every example.
        width = self.size if "padded" in self.format else 0
        return self.sign.join(str(x).zfill(width) for x in self.operands(prompt)) + "="

    def spell_answer(self, answer: str) -> str:
        sign, digits = "-" if answer.startswith("-") else "", answer.lstrip("-")
        if "padded" in self.format:
            widths = {"+": self.size + 1, "-": self.size, "*": 2 * self.size}
            digits = digits.zfill(widths[self.sign])
            if self.sign == "-":
                sign = sign or "+"
        # Units first, as on paper: then each carry is known before it is needed.
        return sign + (digits[::-1] if "reversed" in self.format else digits)

    def read_answer(self, text: str) -> str:
        if not (found := re.fullmatch(r"([+-]?)([0-9]+)", text)):
            return text
        return str(int(found[1] + (found[2][::-1] if "reversed" in self.format else found[2])))

    def facets(self, prompt: str) -> dict[str, int]:
        larger, smaller = sorted(self.operands(prompt), reverse=True)
        facets = {"digits": len(str(larger))}
        columns = [10**n for n in range(1, len(str(larger)) + 1)]
        if self.sign == "+":
            facets["carries"] = sum(larger % x + smaller % x >= x for x in columns)
        if self.sign == "-":
            facets["borrows"] = sum(larger % x < smaller % x for x in columns)
        return facets

    def solve(self, prompt: str) -> str:
        return str(self.RULES[self.sign](*self.operands(prompt)))

    def count(self) -> int:
        return int(100**self.size)

    def nth(self, number: int) -> str:
        return self.sign.join(map(str, divmod(number, 10**self.size))) + "="

    def draw(self, random: Random) -> str:
        """Short operands are as likely as long ones. Drawn evenly, they would hardly occur."""
        left, right = (random.randrange(10 ** random.randint(1, self.size)) for _ in range(2))
        return f"{left}{self.sign}{right}="


class Modular(TwoOperands):
    """Addition on a clock. Each number is one token, so there are no digits to go by."""

    size_flag, usual_size, largest_size = "modulus", 113, 1000

    def spell(self, prompt: str) -> str:
        left, right = self.operands(prompt)
        if max(left, right) >= self.size:
            raise ByhandError(f"This model adds numbers from 0 to {self.size - 1}.")
        return f"{left} {right} ="

    def facets(self, prompt: str) -> dict[str, int]:
        return {"carries": int(sum(self.operands(prompt)) >= self.size)}

    def solve(self, prompt: str) -> str:
        return str(sum(self.operands(prompt)) % self.size)

    def count(self) -> int:
        return self.size**2

    def nth(self, number: int) -> str:
        return "+".join(map(str, divmod(number, self.size))) + "="

    def longer(self) -> None:
        return None


class Rearranging(Task):
    size_flag, usual_size, largest_size = "length", 8, 200
    symbols = string.digits + string.ascii_lowercase

    def spell(self, prompt: str) -> str:
        return prompt.strip().removesuffix("=").strip() + "="

    def solve(self, prompt: str) -> str:
        text = self.spell(prompt)[:-1]
        return {"copy": text, "reverse": text[::-1], "sort": "".join(sorted(text))}[self.name]

    def count(self) -> int:
        return sum(int(len(self.symbols) ** length) for length in range(1, self.size + 1))

    def nth(self, number: int) -> str:
        earlier, last = divmod(number, len(self.symbols))
        return (self.nth(earlier - 1)[:-1] if earlier else "") + self.symbols[last] + "="

    def draw(self, random: Random) -> str:
        return "".join(random.choices(self.symbols, k=random.randint(1, self.size))) + "="


KINDS: dict[str, type[Task]] = {
    **dict.fromkeys(Arithmetic.SIGNS, Arithmetic),
    "modular": Modular,
    **dict.fromkeys(("copy", "reverse", "sort"), Rearranging),
    "own": Task,
}


def task_named(options: TrainOptions) -> Task:
    name, known = options.task or "", [name for name in KINDS if name != "own"]
    if name not in known and name != FROM_PYTHON and not Path(name).expanduser().is_file():
        raise ByhandError(
            f"--task must be a file, or one of {', '.join(known)}, not {name}."
            + suggestion(name, known)
        )
    kind = KINDS.get(name, Task)
    others = [flag for flag in ("digits", "length", "modulus") if flag != kind.size_flag]
    refuse_given(
        options, others if kind is Arithmetic else [*others, "format"], f"to --task {name}"
    )
    if kind is Task:
        return Task("own")
    size = getattr(options, kind.size_flag) or kind.usual_size
    usual_format: NumberFormat = "padded-reversed" if kind is Arithmetic else "plain"
    return kind(name, size, options.format or usual_format)
