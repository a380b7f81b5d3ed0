"""Ask the studio what its page would ask, with no server."""

import base64
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from byhand.errors import ByhandError
from byhand.studio.answers import answer
from byhand.studio.state import Download, Studio


class Prediction(NamedTuple):
    context: list[int]  # the ids that the decoder read
    probabilities: dict[int, float]  # of the next token, by id


def values_of(packed):
    values = np.frombuffer(base64.b64decode(packed["bytes"]), packed["type"])
    return values.reshape(packed["shape"])


class Client:
    """A studio that offers one `byhand.Model`, with its own engine, precision and block."""

    def __init__(self, model):
        self.studio = Studio(Path("workspace"))
        self.studio.models.add("tested", model)

    def ask(self, path, /, **values):
        """The answer's JSON, the list of what it streams, or its file's bytes."""
        found = answer(self.studio, path, json.dumps(values).encode())
        if isinstance(found, bytes):
            return json.loads(found)
        if isinstance(found, Download):
            return found.content
        items = list(map(json.loads, found))
        if "error" in items[-1]:
            raise ByhandError(items[-1]["error"])
        return items

    def use(self, prompt, max_tokens=1):
        """For each token of a greedy answer: its id, and a `Prediction` of the likeliest few.

        The prompt is a text or a list of messages. For a classifier, see `labels`.
        """
        kind = self.ask("models/open", model="tested")["kind"]
        if kind == "task":
            _, sentence = self.ask("use/answer", model="tested", text=prompt)
            choices = sentence["search"]["choices"]
        elif kind == "translator":
            _, sentence = self.ask("use/translate", model="tested", text=prompt, beam=1)
            choices = sentence["search"]["choices"]
        else:
            given = {"prompt" if isinstance(prompt, str) else "messages": prompt}
            options = {"temperature": 0, "max_tokens": max_tokens}
            _, *tokens = self.ask("use/write", model="tested", **given, **options)
            ids, choices = tokens[0]["prompt_ids"], []
            for token in tokens:
                choices.append(token["choice"] | {"context": ids[-token["read"] :]})
                ids = [*ids, token["choice"]["id"]]
        return [
            (
                x["id"],
                Prediction(x["context"], {c["id"]: c["probability"] for c in x["candidates"]}),
            )
            for x in choices
        ]

    def labels(self, text):
        """What Use gives for a classifier: each label's probability."""
        _, labelled = self.ask("use/classify", model="tested", text=text)
        return labelled["found"]["probabilities"]

    def explore(self, text=None, target=None, ids=()):
        """The `Prediction` that Explore opens on: the bars for the first token of the answer."""
        scene = {"model": "tested", "text": text, "target": target, "ids": list(ids)}
        overview = self.ask("explore/overview", scene=scene)
        position = overview["asking"] % len(overview["ids"])
        bars = {bar["id"]: bar["chance"] for bar in overview["next"][position]}
        return Prediction(overview["ids"][: position + 1], bars)
