import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import byhand
from byhand.data import sentences
from byhand.evaluation.bleu import TranslationMetrics


@pytest.mark.parametrize(
    "marked",
    [
        "A dog runs. |Is it wet? |Yes! |It is.",
        "Dr. Smith met Mrs. J. R. Jones in St. Louis. |They paid $3.50, e.g. for No. 5.",
        "She moved to the U.S. |The U.S. Army took her at 5 p.m. on Monday.",
        "He said no. |She is 12. |Tom is 5. |3 dogs bark.",
        'He said, "Go home." |"Why?" Tom asked. |"Now!" |He went (by bus). |Fine...',
        "Wait... what? |See example.com/a.Html or v1.2.3.",
        "1. Open the door. |2. Close it.",
        "Am 3. Mai kauft er z. B. Äpfel bzw. Birnen. |„Gut.“ |Er geht.",
        "« Il pleut. » |M. Dupont sort ! |¿Dónde está? |Он дома. |А. С. Пушкин пишет.",
        "a dog runs . |a cat sleeps .",
        "小猫在睡觉。|它重3.5公斤！|他说：“好。”|真的吗?|是的。",
        "「行こう。」と彼は言った。|本当？！|はい。",
        "고양이가 잔다. |개가 뛴다.",
        "बिल्ली सो रही है। |कुत्ता दौड़ता है। |أين هو؟ |هو هنا.",
        "3. 5. 1987",
    ],
)
def test_sentences_end_at_the_marks_and_join_again(marked):
    line = marked.replace("|", "")
    assert sentences.split(line) == [x.strip() for x in marked.split("|")]
    assert sentences.join(sentences.split(line)) == line


@given(st.text('aB猫と1 .?。"»」(', max_size=30))
def test_splitting_loses_nothing(line):
    assert "".join(sentences.split(line)).replace(" ", "") == line.replace(" ", "")


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["A dog runs.", "Is it wet?", "Two men"], True),
        (["小猫在睡觉。"], True),
        (["A dog runs. It is wet.", "A cat sleeps.", "A man reads."], False),
        (["3 May 1987", "May 3, 1987."], False),
        (['print("Hello, you.")', "x = y.z"], False),
        (["John Smith", "Ann Lee", "Sam Davis Jr."], False),
    ],
)
def test_what_counts_as_single_sentences(texts, expected):
    assert sentences.are_sentences(texts) == expected


ANIMALS, DEEDS = {"cat": "小猫", "dog": "小狗"}, {"sleeps": "在睡觉", "runs": "在跑步"}
PAIRS = {f"The {a} {d}.": f"{ANIMALS[a]}{DEEDS[d]}。" for a in ANIMALS for d in DEEDS}


@pytest.fixture(scope="module")
def chinese(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chinese")
    rows = "".join(f"{source}\t{target}\n" for source, target in PAIRS.items())
    (folder / "pairs.tsv").write_text("en\tzh\n" + rows * 30, "utf-8")
    byhand.train(
        folder / "pairs.tsv", out=folder / "model", steps=120, width=32, context=64, progress=False
    )
    return folder / "model"


@pytest.mark.parametrize("by_sentence", [True, None, False])
def test_a_line_is_translated_in_the_units_that_the_model_learned(chinese, cli, by_sentence):
    model = byhand.load(chinese)
    model.saved.tokenizer = model.tokenizer.reframed(by_sentence=by_sentence)
    model.save("m")
    result = cli("translate", "m", "The cat runs. The dog sleeps.", "", "The dog runs.")
    first, *others = result.out.splitlines()
    assert (first == "小猫在跑步。小狗在睡觉。") == (by_sentence is not False)
    assert others == ["", "小狗在跑步。"]
    assert "in parts" not in result.err


@pytest.mark.parametrize(
    ("right", "near", "tokenize"),
    [
        ("小猫在花园里睡觉。", "小狗在花园里睡觉。", "zh"),
        ("我用 Python 写程序。", "他用 Python 写程序。", "zh"),
        ("猫が庭で寝ている。", "犬が庭で寝ている。", "char"),
        ("고양이가 정원에서 잔다.", "강아지가 정원에서 잔다.", "char"),
        ("แมวนอนในสวน", "หมานอนในสวน", "char"),
        ("The sign over the door says 猫.", "A sign over the door says 猫.", "13a"),
    ],
)
def test_bleu_suits_the_script(right, near, tokenize):
    metrics = TranslationMetrics([right])
    assert f"tok:{tokenize}|" in metrics.scores([right])["bleu_signature"]
    assert metrics.scores([right])["bleu"] == pytest.approx(100)
    assert 50 < metrics.scores([near])["bleu"] < 95
    assert "tok:none|" in TranslationMetrics([right], "none").scores([right])["bleu_signature"]


def test_bleu_of_targets_shorter_than_a_4_gram():
    metrics = TranslationMetrics(["Hund", "die Katze"])
    assert metrics.scores(["Hund", "die Katze"])["bleu"] == pytest.approx(100)
    assert metrics.scores(["Maus", "das Pferd"])["bleu"] == 0


def test_no_flag_of_translate_is_ignored(chinese, cli, refused):
    command = "translate", chinese, "The cat runs."
    assert "--encoding" in refused(*command, "--encoding", "latin-1")
    assert "--beam" in refused(*command, "--n-best", 3, "--beam", 2)
    assert len(json.loads(cli(*command, "--n-best", 7, "--json").out)["n_best"][0]) == 7
    Path("a.txt").write_text("The cat runs.", "utf-16")
    assert cli(*command[:2], "--file", "a.txt", "--encoding", "utf-16").out == "小猫在跑步。\n"


def test_a_task_takes_no_beam_search(refused):
    model = byhand.train(
        task="addition", digits=1, encoder_layers=1, steps=1, out="m", progress=False
    )
    for flag in ("--beam", "--n-best", "--length-penalty"):
        assert flag in refused("translate", "m", "1+2", flag, 5)
    with pytest.raises(byhand.ByhandError, match="greedy"):
        model.translate("1+2", beam=3)
