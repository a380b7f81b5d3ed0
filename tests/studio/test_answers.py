"""The answers are plain functions: they need no server and no thread."""

import subprocess
import sys
from pathlib import Path

import pytest
from cases import dates
from studio_client import Client

import byhand

WITHOUT_A_SERVER = """
import _thread, sys, threading

def no_threads(*arguments):
    raise RuntimeError("can't start new thread")

threading.Thread.start = _thread.start_new_thread = no_threads
sys.modules.update(starlette=None, uvicorn=None, anyio=None)
sys.path.append(sys.argv[1])

import byhand
from studio_client import Client, values_of

model = byhand.load("tinyllm")
ask, scene = Client(model).ask, {"model": "tinyllm"}
assert ask("explore/overview", scene=scene)["ids"] == model.encode("2 + 2 = 4")

def first_logit(**more):
    cell = ask("explore/cell", scene=scene | more, name="logits", row=0, column=0)["found"]
    assert cell["formulas"]
    return values_of(cell["values"]).item()

assert abs(first_logit() - model.logits("2")[0, 0]) < 1e-5
steps = {"text": "2 + 2 =", "target": "4", "ids": [], "optimizer": "adam", "lr": 0.01, "steps": 20}
poked = ask("explore/overview", scene=scene | {"edits": [{"learn": steps}]})
assert poked["losses"][-1] < poked["losses"][0] / 2
assert first_logit(edits=[{"learn": steps}]) != first_logit()

_, *tokens = ask("use/write", model="tinyllm", prompt="2 +", seed=1, max_tokens=5)
assert "".join(x["choice"]["text"] for x in tokens) == model.generate("2 +", seed=1, max_tokens=5)
_, sentence = ask("use/translate", model="dog", text="The dog ran")
assert sentence["search"]["found"][0]["text"] == byhand.load("dog").translate("The dog ran")

problem = {"model": "dog-1layer"}
step = ask("practice/open", **problem)["blanks"][0]
working = {"problem": problem, "answers": {}}
hint = ask("practice/hint", working=working, step=step["name"], row=0, column=0)
cells = [[""] * len(step["columns"]) for _ in step["rows"]]
cells[0][0] = hint["answer"]
marks = ask("practice/mark", problem=problem, answers={step["name"]: cells})
assert marks["steps"][step["name"]]["cells"][0][0] == "right"
"""


def test_a_built_in_is_answered_with_no_server_and_no_thread():
    command = [sys.executable, "-c", WITHOUT_A_SERVER, Path(__file__).parents[1]]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("name", "text"),
    [("trained", "The old king"), ("translator", "3 May 1999"), ("adder", "17+25")],
)
def test_use_and_explore_agree(request, name, text):
    client = Client(byhand.load(request.getfixturevalue(name)))
    (token, used), *_ = client.use(text)
    explored = client.explore(text)
    assert used.context == explored.context
    assert used.probabilities[token] == pytest.approx(explored.probabilities[token], abs=1e-4)


def test_a_classifier_has_the_same_probabilities_in_use_and_in_explore():
    rows = [f"{a},{'early' if int(b[:4]) < 1995 else 'late'}\n" for a, b in dates(300)]
    Path("t.csv").write_text("text,label\n" + "".join(rows))
    model = byhand.train("t.csv", labels=True, layers=1, width=32, steps=2, progress=False)
    client, text = Client(model), "3 May 1999"
    wanted = model.classify(text).probabilities
    assert client.labels(text) == pytest.approx(wanted)
    by_id = {model.kind.labels[label]: share for label, share in wanted.items()}
    assert client.explore(text).probabilities == pytest.approx(by_id, abs=1e-5)
    for position in range(len(model.encode(text))):
        found = client.ask(
            "explore/votes", scene={"model": "tested", "text": text}, position=position
        )
        assert {found["token"]["id"], found["rival"]["id"]} == by_id.keys()


def test_explore_refuses_more_tokens_than_it_can_draw():
    client = Client(byhand.create(["ab"], context=512, layers=1, width=8))
    with pytest.raises(byhand.ByhandError, match="256 tokens, not 301"):
        client.explore("a" * 200, "b" * 100)
    assert len(client.explore("a" * 200).context) == 201
