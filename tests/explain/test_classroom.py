"""From a roster to worksheets, and from a folder of answers to marks."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from sheets import fill, head, numbers, text_of

import byhand
from byhand.data.records import Reader
from byhand.explain.classroom.roster import file_names, read_roster
from byhand.explain.classroom.worksheets import exercises_for
from byhand.explain.render import pdf
from byhand.options import FileOptions, WorksheetOptions

HEAD = "encoder.0.attention.head0"
TEMPLATES = Path(byhand.__file__).with_name("builtin") / "templates"
NAMES = ["=1+1", "../Zoë O'Neil", "李 小龙", "محمد", "007", '#panic("x") $y$ <r>z</r>', "CON"]


@pytest.fixture
def without_typst(monkeypatch):
    monkeypatch.setattr(pdf, "find_spec", lambda name: None)


def solved(path, **method):
    shown = numbers(path)
    answers = head(*(shown[f"{HEAD}.{x}"] for x in ("queries", "keys", "values")), HEAD, **method)
    return {name: value.round(3) for name, value in answers.items()}


def read(name, content, *columns):
    Path(name).write_text(content, "utf-8", newline="")
    return read_roster(Reader(FileOptions(columns=",".join(columns) or None), print), Path(name))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeffAda Lovelace\r\n\r\n  Alan  Turing "),
        ("a.txt", "Name\nAda Lovelace\nAlan Turing\n"),
        ("a.csv", "Ada Lovelace\nAlan Turing\n"),
        ("a.csv", "1,Ada Lovelace,a@x.org\n2,Alan Turing,b@x.org\n"),
        ("a.csv", "Students\n\nID;Surname;First name\n7;Lovelace;Ada\n;;\n8;Turing;Alan\n"),
        ("a.CSV", "Name;Vorname;Klasse\nLovelace;Ada;4b\nTuring;Alan;4b\n"),
        ("a.csv", "Student,ID,Quiz\n    Points Possible,,10\nAda Lovelace,1,\nAlan Turing,2,\n"),
        ("a.tsv", "email\tFull_Name\na@x.org\tAda Lovelace\nb@x.org\tAlan Turing\n"),
        ("a.txt", "Name,Email\nAda Lovelace,a@x.org\nAlan Turing,b@x.org\n"),
        ("a.txt", "1\tAda Lovelace\n2\tAlan Turing\n"),
        ("a.txt", '{"name": "Ada Lovelace"}\n{"name": "Alan Turing"}\n'),
        ("a.jsonl", '{"who": "Ada Lovelace"}\n{"who": "Alan Turing"}\n'),
        ("a.json", '["Ada Lovelace", "Alan Turing"]'),
        ("a.jsonl", '{"id": 1, "name": "Ada Lovelace"}\n{"id": 2, "name": "Alan Turing"}\n'),
    ],
)
def test_rosters_are_read_as_people_save_them(name, content):
    assert read(name, content) == ["Ada Lovelace", "Alan Turing"]


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_a_student_without_a_name_still_gets_a_sheet(form, cli, without_typst):
    header = ["login", "Full name", "mark"]
    rows = [["ada7", "Ada Lovelace", ""], ["aturing", "", ""], ["", "", "out of 10"]]
    lines = [",".join(row) for row in [header, *rows]]
    if form == "jsonl":
        lines = [json.dumps(dict(zip(header, row, strict=True))) for row in rows]
    Path(f"class.{form}").write_text("\n".join(lines))
    result = cli("worksheet", "dog-1layer", "--students", f"class.{form}", "--out", "week")
    assert sorted(x.stem for x in Path("week/sheets").iterdir()) == ["Ada Lovelace", "aturing"]
    assert "its sheet is for aturing" in result.err


def test_commas_repeats_and_scripts_in_names():
    assert read("a.txt", "Lovelace, Ada\nTuring, Alan\n") == ["Lovelace, Ada", "Turing, Alan"]
    assert read("a.csv", "Name\nLovelace, Ada\nAnn\nann\n") == ["Lovelace, Ada", "Ann", "ann (2)"]
    assert read("a.csv", "Last name,First name\n李,小龙\n") == ["李 小龙"]
    assert read("a.csv", "Nick,Tutor\nAda,Max\n", "nick") == ["Ada"]
    assert read("a.csv", "Lovelace,Ada\nTuring,Alan\n", "2", "1")[0] == "Ada Lovelace"
    stems = file_names(["a/b", "A:b", "..", "nul", "é" * 200])
    assert stems == ["a_b", "A_b (2)", "__", "_nul", "é" * 75]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("dog --students 0", "from 1 to 1,000"),
        ("dog --students nobody.csv", "no file nobody.csv"),
        ("dog --students two.csv", "--columns"),
        ("dog --students empty.txt", "no names"),
        ("dog --students 2 --columns name", "does not apply"),
        ("dog --students 2 --same --seed 1", "cannot apply"),
        ("dog --students 2 --lr 0.1", "--backward"),
        ("dog --students 2 --backward --lr 0.1", "--only update"),
        (
            "dog --students 2 --backward --only scores --only after.prediction --lr 1",
            "--only update",
        ),
        ("dog --students 2 --backward --only encoder.tokens", "cannot apply"),
        ("dog --students 2 --decimals 1", "at least 2"),
        ("dog dog --students 2", "--target"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(refused, arguments, words):
    Path("two.csv").write_text("Lovelace,Ada\nTuring,Alan\n")
    Path("empty.txt").write_text("Name\n")
    assert words in refused("worksheet", *arguments.split(), "--out", "week")
    assert not Path("week").exists()


@pytest.mark.parametrize(
    ("model", "only"),
    [
        ("dog-1layer", []),
        ("tinyllm", ["decoder.0.attention"]),
        (TEMPLATES / "qkv.toml", []),
        (TEMPLATES / "attention.toml", []),
    ],
    ids=["dog", "tinyllm", "qkv", "attention"],
)
def test_the_sheets_differ_and_are_equally_easy(model, only):
    students, options = [f"student {n}" for n in range(12)], WorksheetOptions(only=only)
    predictor = byhand.load(model)
    efforts, first_answers = [], set()
    for sheet in exercises_for(predictor, students, options, print):
        values = {step.name: sheet.values[step] for step in sheet.steps if not step.vocabulary}
        for name in (name for name in values if name.endswith("numerators")):
            powers = values[name][values[name] > 0]
            assert (2.5 < powers.max() < 13, powers.min() > 0.07) == (True, True)
        shown = np.concatenate([value[value > -1e9] for value in values.values()])
        assert np.abs(shown).max() < 100
        assert all((sheet.values[x] == sheet.values[x].round(2)).all() for x in sheet.givens)
        efforts.append(sum(len(f"{abs(x):.2f}".replace(".", "").lstrip("0")) for x in shown))
        first_answers.add(sheet.values[sheet.blanks[0]].tobytes())
    assert max(efforts) < 1.12 * min(efforts)
    assert len(first_answers) == 12


def test_a_students_numbers_follow_from_the_name_and_the_seed(without_typst, capsys):
    dog = byhand.load("dog-1layer")

    def queries(names, out, **options):
        sheets = dog.worksheet(names, out, **options).sheets
        return numbers(sheets[names.index("Ada")])[f"{HEAD}.queries"].tolist()

    first = queries(["Ada"], "a")
    assert first == queries(["Alan", "Ada"], "b") != queries(["Ada"], "c", seed=1)
    assert queries(["Ada"], "d", same=True) == dog.explain()[f"{HEAD}.queries"].round(2).tolist()
    assert "pip install typst" in capsys.readouterr().err
    assert not list(Path().rglob("*.pdf"))


def test_a_saved_worksheet_is_still_marked():
    """It is its key to 3 decimals, with the sign of one score turned."""
    marks = byhand.load("dog-1layer").check(Path(__file__).with_name("format_2") / "worksheet.xlsx")
    assert ([slip.kind for slip in marks.slips], marks.score) == (["Wrong sign"], 5.93)


def test_a_class_is_marked_whatever_else_is_in_the_folder(cli, without_typst):
    cli("worksheet", "dog-1layer", "--students", 5, "--out", "week")
    sheets = sorted(Path("week/sheets").iterdir())
    Path("in/late").mkdir(parents=True)
    fill(sheets[0], solved(sheets[0]), "in/a.xlsx", "Ada")
    fill(sheets[1], solved(sheets[1], root=1), "in/b.xlsx", "Ben")
    fill(sheets[2], solved(sheets[2], root=1), "in/late/c.XLSX", "Cy")
    fill(sheets[3], solved(sheets[3], base=10), "in/d.xlsx", "Di")
    fill(sheets[3], {}, "in/e.xlsx", "Ed")
    shutil.copy("week/keys/student-5-key.xlsx", "in/f.xlsx")
    Path("in/g.xlsx").write_bytes(Path("in/a.xlsx").read_bytes()[:3000])
    Path("in/h.pdf").write_text("%PDF-")
    Path("in/~$a.xlsx").write_text("a lock")

    for _ in range(2):  # the second time, the marks and the feedback are in the folder too
        result = cli(
            "check", "dog-1layer", "in", "--out", "in/m.xlsx", "--feedback", "in/to", "--json"
        )
        found = json.loads(result.out)
        scores = {entry["student"]: entry["score"] for entry in found["students"]}
        marked = {"Ada": 6, "Ben": 5, "Cy": 5, "Di": 5, "Ed": 0}
        assert (result.code, scores) == (1, marked | dict.fromkeys("fgh"))
    slip = {"kind": "Missing scale", "step": f"{HEAD}.scaled", "students": ["Ben", "Cy"]}
    assert found["commonest"][0] == slip
    notes = {entry["student"]: " ".join(entry["notes"]) for entry in found["students"]}
    assert ("same numbers as d.xlsx" in notes["Ed"], "a key" in notes["f"]) == (True, True)
    assert [x["final_answer"] for x in found["students"][:2]] == ["right", "follows"]
    assert "10ˣ" in Path("in/to/Di.md").read_text("utf-8")
    book = openpyxl.load_workbook("in/m.xlsx")
    assert [cell.value for cell in book["Marks"][3][:5]] == ["Ben", 5, 6, 83.3, 1]
    assert "Missing scale" in book["Feedback"]["B3"].value
    assert book["Commonest slips"]["A2"].value == 2
    printed = cli("check", "dog-1layer", "in/a.xlsx", "in/b.xlsx").out
    assert ("── Ben" in printed, "── Ada" in printed, "1  Missing scale" in printed) == (1, 0, 1)
    assert len(byhand.load("dog-1layer").check_class("week").entries) == 5
    assert cli("check", "dog-1layer", "week/keys").code == 0


def test_names_stay_text_everywhere():
    pytest.importorskip("typst")
    read_pdf = pytest.importorskip("pypdf").PdfReader
    dog = byhand.load("dog-1layer")
    written = dog.worksheet(NAMES, "week")
    assert {path.parent for path in Path().rglob("*.xlsx")} == {
        Path("week/sheets"),
        Path("week/keys"),
    }
    pages = read_pdf("week/sheets.pdf").pages
    assert len(pages) == len(read_pdf("week/keys/keys.pdf").pages) == len(NAMES)
    for number in 0, 1, 4, 5:  # the others need fonts that not every system has
        assert NAMES[number] in pages[number].extract_text()
    key = numbers(written.keys[0])[f"{HEAD}.output"]
    assert f"{abs(key[0, 0]):.4f}" in read_pdf("week/keys/keys.pdf").pages[0].extract_text()
    assert f"{abs(key[0, 0]):.4f}" not in pages[0].extract_text() + text_of(written.sheets[0])

    marks = dog.check_class("week/sheets")
    assert sorted(entry.student for entry in marks.entries) == sorted(NAMES)
    cells = openpyxl.load_workbook(marks.save("marks.xlsx"))["Marks"]["A"][1:]
    assert {(x.value.strip(), x.data_type) for x in cells} == {(name, "s") for name in NAMES}
    with marks.save("marks.csv").open(encoding="utf-8-sig", newline="") as file:
        assert {row["student"] for row in csv.DictReader(file)} == {"'=1+1", *NAMES[1:]}


def test_nobodys_work_is_overwritten(cli, refused, without_typst):
    command = ["worksheet", "dog-1layer", "--students", 2, "--out", "week"]
    assert [cli(*command).code for _ in range(2)] == [0, 0]
    fill("week/sheets/student-2.xlsx", solved("week/sheets/student-2.xlsx"))
    first = Path("week/sheets/student-1.xlsx").read_bytes()
    assert "student-2.xlsx holds work" in refused(*command, "--seed", 1)
    assert Path("week/sheets/student-1.xlsx").read_bytes() == first
    check = ["check", "dog-1layer", "week/sheets", "--out", "marks.csv"]
    assert [cli(*check).code for _ in range(2)] == [0, 0]
    Path("marks.csv").write_bytes(Path("marks.csv").read_bytes().replace(b",0,6,", b",3,6,"))
    assert "marks.csv holds work" in refused(*check)


@pytest.mark.parametrize("template", ["gpt", "translator", "encoder", "attention", "qkv"])
def test_a_hand_made_model_gets_worksheets_whose_keys_have_full_marks(template, without_typst):
    model = byhand.load(TEMPLATES / f"{template}.toml")
    update = (
        {"backward": True, "only": ["grad.*head0", "update.*queries"]} if template == "gpt" else {}
    )
    written = model.worksheet(1, "week", **update)
    answers = {name: value.round(5) for name, value in numbers(written.keys[0]).items()}
    for path in written.keys[0], fill(written.sheets[0], answers):
        assert model.check(path).score == len(written.steps) > 5


def test_a_sheet_does_not_end_by_copying_its_one_head(without_typst):
    written = byhand.load(TEMPLATES / "qkv.toml").worksheet(1, "w")
    assert written.steps[-1].endswith("head0.output")
    with pytest.raises(byhand.ByhandError, match="made for another model than tinyllm"):
        byhand.load("tinyllm").check(written.keys[0])
