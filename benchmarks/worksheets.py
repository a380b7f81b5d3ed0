"""Are a class's worksheets equally easy, and how long does a class take?

python benchmarks/worksheets.py
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import openpyxl

import byhand
from byhand.explain.classroom.worksheets import exercises_for
from byhand.explain.exercise import Exercise
from byhand.options import WorksheetOptions

STUDENTS = [f"student {number}" for number in range(100)]
EXERCISES = [
    ("dog-1layer", []),
    ("dog-1layer", ["decoder.0"]),
    ("tinyllm", ["decoder.0.attention"]),
]


def difficulty(exercises):
    """The range of the largest exponential, and of the digits to write at 2 decimals."""
    powers, digits = [], []
    for sheet in exercises:
        values = {x.name: sheet.values[x] for x in sheet.blanks}
        powers.append(max(x.max() for name, x in values.items() if name.endswith("numerators")))
        numbers = np.concatenate([x[x > -1e9] for x in values.values()])
        digits.append(sum(len(f"{abs(x):.2f}".replace(".", "").lstrip("0")) for x in numbers))
    return f"{min(powers):,.1f} to {max(powers):,.1f} | {min(digits):,} to {max(digits):,}"


def spread():
    print("| exercise | numbers | largest exponential | digits to write |\n" + "| --- " * 4 + "|")
    for name, only in EXERCISES:
        model, options = byhand.load(name), WorksheetOptions(only=only)
        drawn = list(exercises_for(model, STUDENTS, options, print))
        records = (model.explain(seed=seed).record for seed in range(len(STUDENTS)))
        seeded = [Exercise(x, [x[step.name] for step in drawn[0].blanks], 2) for x in records]
        title = f"`{name}`, {f'`{only[0]}`' if only else 'one head'}"
        print(f"| {title} | `worksheet` | {difficulty(drawn)} |")
        print(f"| | `explain --seed` | {difficulty(seeded)} |")


def seconds(*arguments):
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "byhand", *arguments], capture_output=True)
    assert done.returncode < 2, done.stderr
    return time.perf_counter() - start


def a_class(folder):
    """Each sheet is its key to 2 decimals, with one slip."""
    making = seconds("worksheet", "dog-1layer", "--students", "30", "--out", folder)
    for path in folder.glob("sheets/*.xlsx"):
        book = openpyxl.load_workbook(path)
        key = openpyxl.load_workbook(folder / f"keys/{path.stem}-key.xlsx", data_only=True)["Key"]
        blanks = [x for row in book["Exercise"] for x in row if x.fill.fgColor.rgb == "FFFFF6CC"]
        for number, cell in enumerate(x for x in blanks if x.row > 2):
            cell.value = round(key[cell.coordinate].value, 2) + (number == 20)
        book.save(path)
    marking = seconds("check", "dog-1layer", folder / "sheets", "--out", folder / "marks.xlsx")
    print(f"\nA class of 30: worksheet takes {making:.1f} s, and check {marking:.1f} s.")


def both(_=None):
    spread()
    with tempfile.TemporaryDirectory() as scratch:
        a_class(Path(scratch))


if __name__ == "__main__":
    both()
