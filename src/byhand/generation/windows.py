"""The decoder, with its logits in NumPy."""

from collections.abc import Sequence

from byhand.arrays import Array
from byhand.engines.ops import Ops
from byhand.generation.decoder import Decoder
from byhand.model.transformer import Transformer


class Windows:
    def __init__(self, model: Transformer, ops: Ops, count: int = 1, capacity: int = 0) -> None:
        self.decoder = Decoder(model, ops, count, expected_length=capacity)
        self.keep = self.decoder.fork

    @property
    def ids(self) -> list[list[int]]:
        return list(map(self.decoder.ids, range(len(self.decoder))))

    def read(self, new: Sequence[Sequence[int]]) -> Array:
        decoder = self.decoder
        if decoder.longest and sum(map(len, new)) == len(new):
            return decoder.ops.array(decoder.step([ids[0] for ids in new]))
        return decoder.ops.array(decoder.append(new))
