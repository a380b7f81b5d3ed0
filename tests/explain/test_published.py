"""Caden Lippie's worked forward pass, which has five slips."""

import json
from pathlib import Path

HEAD = {
    "queries": "head0.queries",
    "keys": "head0.keys",
    "values": "head0.values",
    "scaled scores": "head0.scaled",
    "weights": "head0.weights",
    "output": "head0.output",
}
NAMES = {
    "01 encoder input": "encoder.input",
    **{f"02 encoder head 0 {key}": f"encoder.0.attention.{name}" for key, name in HEAD.items()},
    "02 encoder attention output": "encoder.0.attention.output",
    "03 encoder add and norm 1": "encoder.0.attention.norm",
    "04 encoder hidden before relu": "encoder.0.feed_forward.hidden",
    "04 encoder feed-forward output": "encoder.0.feed_forward.output",
    "05 encoder add and norm 2": "encoder.0.feed_forward.norm",
    "07 decoder input": "decoder.input",
    **{f"08 decoder head 0 {key}": f"decoder.0.attention.{name}" for key, name in HEAD.items()},
    "08 decoder self-attention output": "decoder.0.attention.output",
    "09 decoder add and norm 1": "decoder.0.attention.norm",
    "10 cross head 0 weights": "decoder.0.cross_attention.head0.weights",
    "10 cross-attention output": "decoder.0.cross_attention.output",
    "11 decoder add and norm 2": "decoder.0.cross_attention.norm",
    "12 decoder feed-forward output": "decoder.0.feed_forward.output",
    "13 decoder add and norm 3": "decoder.0.feed_forward.norm",
    "15 logits": "logits",
    "16 probabilities": "probabilities",
    "17 predicted": "prediction",
    "17 loss": "loss.by_position",
}


def test_exactly_the_five_slips_are_found(shared, cli):
    published = json.loads((shared / "walkthrough/published.json").read_text())
    answers = {NAMES[key]: value for key, value in published.items() if key != "credit"}
    Path("answers.json").write_text(json.dumps(answers))
    result = cli("check", "dog-1layer", "answers.json", "--json")
    slips = {slip["name"]: slip for slip in json.loads(result.out)["slips"]}
    expected = {
        "encoder.0.attention.head0.scaled": ("Swapped digits", [(2, 3)]),
        "encoder.0.feed_forward.norm": (
            "encoder.input is used in place of encoder.0.attention.norm",
            None,
        ),
        "decoder.0.attention.norm": ("decoder.embedding is used in place of decoder.input", None),
        "decoder.0.feed_forward.output": ("Wrong sign", [(5, 1)]),
        "prediction": ("Wrong token", [(5, 1)]),
    }
    assert result.code == 1
    assert list(slips) == list(expected)
    for name, (cause, cells) in expected.items():
        assert cause in slips[name]["cause"]
        assert cells in (None, [(cell["row"], cell["column"]) for cell in slips[name]["cells"]])
