"""The state of decoding: some sequences that grow together, and their KV cache."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from byhand.arrays import Array, Sequences, Tokens
from byhand.engines.hooks import Hooks
from byhand.engines.ops import Ops, Tensor, position_limit
from byhand.model.kv_cache import KVCache
from byhand.model.transformer import Transformer
from byhand.own_code import OwnCode

CHUNK = 512  # tokens of a prefill in one pass, so that its memory does not grow with the prompt


class Decoder:
    """Each sequence gets the logits that it would get alone, from a pass over all its tokens.

    Where the user's code has not said that a KV cache suits it, every step is such a pass.
    """

    def __init__(
        self,
        model: Transformer,
        ops: Ops,
        count: int = 1,
        sources: Tokens | None = None,
        expected_length: int = 0,
        hooks: Hooks | None = None,
    ) -> None:
        """`count` empty sequences. A translator has a source for each. Hooks see every pass."""
        self.model, self.ops, self.hooks, self.own_code = model, ops, hooks, OwnCode(model)
        self.expected_length, self.longest = expected_length, 0
        with self._hooked():
            self.encoded = model.encode(ops, sources)
        self._use(KVCache(count, self._capacity(count)))
        self.fork(np.arange(count))

    def __len__(self) -> int:
        return len(self._cache.sequences)

    def ids(self, sequence: int) -> list[int]:
        """The tokens that the model now reads of a sequence."""
        sequences = self._cache.sequences
        start, length = sequences.starts[sequence], sequences.lengths[sequence]
        ids: list[int] = self._cache.ids[start : start + length].tolist()
        return ids

    def append(self, rows: Sequence[Sequence[int]]) -> Tensor:
        """Add tokens to each sequence. Returns the logits that follow: [sequences, vocabulary].

        When a sequence overflows the context, its oldest quarter is dropped and the rest is read
        again. Dropping one token at a time would cost a whole prefill for every new token.
        """
        assert all(map(len, rows)), "each sequence needs a token or more"
        context, rows = self.model.config.context, list(rows)
        lengths = self._cache.sequences.lengths
        overflows = lengths + list(map(len, rows)) > context
        for index in np.flatnonzero(overflows).tolist():
            kept = min(context, max(len(rows[index]), context - context // 4))
            rows[index] = [*self.ids(index), *rows[index]][-kept:]
        self.truncate(np.where(overflows, 0, lengths))
        self._reserve(int((self._cache.sequences.lengths + list(map(len, rows))).max()))
        if not self.own_code.allows_cache:
            return self._read(Tokens.pack(rows))

        logits = np.empty((0, 0))
        for chunks in _passes(rows):
            which = np.array(list(chunks))
            found = self.ops.array(self._read(Tokens.pack(chunks.values()), which))
            if not logits.size:
                logits = np.empty((len(rows), found.shape[1]), found.dtype)
            logits[which] = found
        return self.ops.constant("next_logits", logits)

    def step(self, ids: ArrayLike) -> Tensor:
        """`append`, for one token each. Such steps all do the same ops, so they can be replayed."""
        tokens = Tokens(np.array(ids, np.int64), self._one_each)
        if self.longest == self.model.config.context:
            return self.append(tokens.ids[:, None].tolist())
        self._reserve(self.longest + 1)
        if self.hooks or not self.own_code.allows_replay:
            return self._read(tokens)
        cache = self._cache
        cache.extend(tokens)
        arrays = [tokens.ids, cache.positions, cache.new_rows]
        arrays += [cache.sequences.starts, cache.sequences.lengths]
        if self.encoded:
            arrays += [self.encoded.sequences.starts, self.encoded.sequences.lengths]
        key = len(tokens.ids), position_limit(self.longest - 1)
        compute = partial(self.model.next_logits, self.ops, tokens, self.encoded, cache)
        return self._replay(key, arrays, compute)

    def fork(self, which: ArrayLike) -> None:
        """Go on with these sequences only, in this order. One may be named several times."""
        which, cache = np.asarray(which, np.int64), self._cache
        cache.sequences = cache.sequences.only(which)
        self.encoded = self.encoded and self.encoded.only(which)
        self.longest = int(cache.sequences.lengths.max())
        self._one_each = Sequences(np.ones_like(which))
        if len(which) > cache.slots:
            self._use(cache.resized(self.ops, self._capacity(len(which))))
        else:
            cache.separate(self.ops)

    def truncate(self, lengths: ArrayLike) -> None:
        """Forget all but so many first tokens of each sequence."""
        sequences = self._cache.sequences
        self._cache.sequences = Sequences(np.minimum(sequences.lengths, lengths), sequences.starts)
        self.longest = int(self._cache.sequences.lengths.max())

    def take_over(self, earlier: "Decoder") -> None:
        """Go on from a decoder with as many sequences, and the same sources, on another engine."""
        self._use(earlier._cache)
        self._cache.cross = {}  # these lie in that engine's memory
        self.longest = earlier.longest

    def _read(self, tokens: Tokens, which: Array | None = None) -> Tensor:
        """One pass, op by op, that adds tokens to some of the sequences or to all."""
        cache, encoded = self._cache, self.encoded
        cache.extend(tokens, which)
        if encoded and which is not None:
            encoded = encoded.only(which)
        with self._hooked():
            if self.own_code.allows_cache:
                return self.model.next_logits(self.ops, tokens, encoded, cache)
            whole = Tokens(cache.ids[cache.sequences.rows], Sequences(cache.sequences.lengths))
            return self.model.next_logits(self.ops, whole, encoded)

    def _hooked(self) -> AbstractContextManager[None]:
        return self.ops.hooked(self.hooks) if self.hooks else nullcontext()

    def _reserve(self, longest: int) -> None:
        self.longest = longest
        if longest > self._cache.capacity:
            self._use(self._cache.resized(self.ops, self._capacity(len(self))))

    def _use(self, cache: KVCache) -> None:
        """A replay reads the tables where they lay when it was recorded, so it starts again."""
        self._cache, self._replay = cache, self.ops.replayer(keys_vary=cache.slots > 1)

    def _capacity(self, count: int) -> int:
        """The expected length, or a power of two. A few sequences get room to spare."""
        if self.longest < self.expected_length:
            return self.expected_length
        return max(256 if count <= 16 else 16, 1 << (self.longest - 1).bit_length())


def _passes(rows: Sequence[Sequence[int]]) -> Iterator[dict[int, Sequence[int]]]:
    """For each pass of a prefill: some sequences' numbers, each with its next tokens.

    Attention has another kernel for lone tokens, so they never share a pass with longer chunks.
    """
    chunks: dict[int, Sequence[int]] = {}
    size = 0
    for index, row in enumerate(rows):
        count = -(-len(row) // CHUNK) if len(row) > 1 else 0
        for number in range(count):
            chunk = row[len(row) * number // count : len(row) * (number + 1) // count]
            if index in chunks or size + len(chunk) > CHUNK:
                yield chunks
                chunks, size = {}, 0
            chunks[index], size = chunk, size + len(chunk)
    lone = {index: row for index, row in enumerate(rows) if len(row) == 1}
    yield from filter(None, [chunks, lone])
