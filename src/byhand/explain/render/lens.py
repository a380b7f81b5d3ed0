"""The logit lens at every position, as a table."""

from byhand.arrays import Array
from byhand.explain.render.document import Cells
from byhand.explain.render.terminal import Screen
from byhand.explain.trace.lens import lens
from byhand.explain.trace.step import Record


class Lens(dict[str, Array]):
    """Maps the name of the decoder's input, and of each layer's output, to probabilities."""

    def __init__(self, record: Record) -> None:
        super().__init__(lens(record))
        self.tokens, self.vocabulary = record["logits"].rows.labels, record["logits"].columns.labels

    def __repr__(self) -> str:
        header = ["", "input", *(f"layer {layer}" for layer in range(len(self) - 1))]
        rows = [[token] for token in self.tokens]
        for probabilities in self.values():
            for row, p in zip(rows, probabilities, strict=True):
                row.append(f"{self.vocabulary[p.argmax()]} {p.max():4.0%}")
        return Screen().text([Cells("table", [header, *rows])])
