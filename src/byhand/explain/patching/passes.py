"""The patched passes, many to a batch.

In a GPT, a patch changes nothing before its layer, nor before the first token in which the prompts
differ. So each pass joins the batch at its own layer, with only its later tokens, and reads the
earlier ones' keys and values from the corrupted pass. The last layer needs only the last token.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Any, get_args

import numpy as np

from byhand.arrays import Array, Sequences
from byhand.engines.hooks import Hooks
from byhand.engines.ops import Ops, Tensor
from byhand.errors import ByhandError
from byhand.explain.patching.prompts import Prompts, labels_of
from byhand.explain.patching.sites import Baseline, Over, Site, last_states, logit_differences
from byhand.explain.patching.table import PatchTable
from byhand.generation.predictor import Predictor
from byhand.model.layers import AttentionContext

BATCH_TOKENS = 1024


def patch(model: Predictor, prompts: Prompts, over: Over) -> PatchTable:
    if over not in get_args(Over):
        raise ByhandError(f"over must be heads, layers or positions, not {over!r:.60}.")
    length, tokens = len(prompts.clean), tokens_to_read(model, prompts, over)
    with model.engines.lend(tokens) as ops:
        baseline = Baseline(model.transformer, ops, prompts, over)
    if not baseline.sites:
        lacking = "attention" if over == "heads" else "residual connections"
        raise ByhandError(f"{model.name} has no {lacking}. Patch over positions instead.")
    clean, corrupted = map(float, baseline.differences)
    found = dict.fromkeys(baseline.sites, corrupted)
    passes = Passes(model, prompts, baseline)
    sites = [x for x in found if x.step in baseline.clean and passes.first(x) < length]
    threads, longest = model.engines.threads, max(length, len(prompts.translation or []))
    count = threads * -(-len(sites) * longest // (BATCH_TOKENS * threads))
    batches = [sites[n::count] for n in range(min(count, len(sites)))]  # of equal cost
    for some, values in zip(batches, model.engines.map(passes.run, batches, tokens), strict=True):
        found.update(zip(some, values, strict=True))

    rows = list(dict.fromkeys(site.row for site in found))
    columns = list(dict.fromkeys(site.column for site in found))
    values = np.full((len(rows), len(columns)), np.nan)
    for site, value in found.items():
        values[rows.index(site.row), columns.index(site.column)] = value
    right, wrong = labels_of(model, [prompts.right, prompts.wrong], is_prompt=False)
    labels = labels_of(model, prompts.clean) if over == "positions" else list(map(str, columns))
    return PatchTable(values, over, rows, labels, clean, corrupted, right, wrong)


def tokens_to_read(model: Predictor, prompts: Prompts, over: Over) -> int:
    """About how many, if each pass were a whole one."""
    config, length = model.config, len(prompts.clean)
    columns = {"heads": config.heads, "layers": 2, "positions": length}[over]
    rows = config.layers + config.encoder_layers
    return rows * columns * (length + len(prompts.translation or []))


class EarlierTokens:
    """In place of a KV cache: each pass overwrites its later tokens in a copy of the corrupted."""

    def __init__(self, tables: list[Tensor], firsts: list[int], length: int) -> None:
        self.tables = cycle(tables)  # the keys, and then the values
        self.queries = Sequences(length - np.array(firsts))
        self.extended = Sequences([length] * len(firsts))
        self.positions = self.queries.positions + np.repeat(firsts, self.queries.lengths)
        self.new_rows = self.extended.starts.repeat(self.queries.lengths) + self.positions

    def append(self, ops: Ops, name: str, new: Tensor) -> Tensor:
        return ops.put(name, next(self.tables), self.new_rows, new)

    def once(self, project: Callable[[], tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        return project()


class Passes:
    def __init__(self, model: Predictor, prompts: Prompts, baseline: Baseline) -> None:
        self.model, self.prompts, self.baseline = model.transformer, prompts, baseline
        self.length, self.same = len(prompts.clean), prompts.first_difference

    def first(self, site: Site) -> int:
        """The first position that a pass must compute. If the patch changes nothing, the length."""
        if not self.baseline.resumable:
            return 0
        if site.position is None:
            return self.same
        return site.position if site.position >= self.same else self.length

    def run(self, ops: Ops, sites: list[Site]) -> Array:
        """Each site's logit difference. The sites are in the order of their layers."""
        x = self.resumed(ops, sites) if self.baseline.resumable else self.whole(ops, sites)
        return logit_differences(self.model, ops, self.prompts, x)

    def whole(self, ops: Ops, sites: list[Site]) -> Tensor:
        """A block of the user's may pass anything on to later tokens or layers, so all is run."""
        hooks = self.hooks(sites, [0] * len(sites))
        with ops.hooked(hooks):
            x = last_states(self.model, ops, self.prompts, [self.prompts.corrupted] * len(sites))
        hooks.check_used(hooks.replace, "patch")
        return x

    def resumed(self, ops: Ops, sites: list[Site]) -> Tensor:
        stack, baseline, last = self.model.decoder, self.baseline, self.length - 1
        x = None  # [rows of the passes so far, width]
        for layer in range(sites[0].layer, len(stack.blocks)):
            block: Any = stack.blocks[layer]
            begun = [site for site in sites if site.layer <= layer]
            firsts, given = list(map(self.first, begun)), baseline.inputs[layer]
            if joining := [given.value[self.first(s) :] for s in begun if s.layer == layer]:
                rows = np.concatenate([ops.array(x), *joining] if x else joining)
                if given.name in baseline.clean:
                    self.patched(given.name, begun, firsts, rows)
                x = ops.constant("stream", rows)
            assert x
            copies = np.tile(np.arange(self.length), len(begun))
            tables = [
                ops.gather("copies", ops.constant("corrupted", table), copies)
                for table in baseline.keys_and_values[layer]
            ]
            context = self.context(ops, layer, firsts, tables)
            if layer == len(stack.blocks) - 1:
                attention, queries = block.attention, context.mask.queries
                read = attention.norm(ops, x) if attention.pre_norm else x
                attention.sublayer.keys_and_values(ops, read, context)  # into the tables
                x = ops.gather("last", x, queries.starts + queries.lengths - 1)
                firsts = [last] * len(begun)
                context = self.context(ops, layer, firsts, tables)
            with ops.hooked(self.hooks(begun, firsts, block.name)):
                x = block(ops, x, context, None)
        assert x
        return stack.norm(ops, x) if stack.norm else x

    def context(
        self, ops: Ops, layer: int, firsts: list[int], tables: list[Tensor]
    ) -> AttentionContext:
        """For passes that each read the prompt from some position to its end."""
        context, earlier = self.baseline.contexts[layer], EarlierTokens(tables, firsts, self.length)
        if rope := context.rope:
            rope = ops.gather(rope.name, ops.constant(rope.name, rope.value), earlier.positions)
        mask = replace(context.mask, queries=earlier.queries, keys=earlier.extended)
        return replace(context, mask=mask, rope=rope, cache=earlier)

    def hooks(self, sites: list[Site], firsts: list[int], block: str = "") -> Hooks:
        """For all steps, or for those of one block's own sites."""
        steps = {
            site.step
            for site in sites
            if not block or (site.position is None and site.step.startswith(f"{block}."))
        }
        return Hooks(replace={x: partial(self.patched, x, sites, firsts) for x in steps})

    def patched(self, step: str, sites: list[Site], firsts: Sequence[int], x: Array) -> Array:
        """x has each pass's rows in turn, from its first position on."""
        clean, start = self.baseline.clean[step], 0
        for site, first in zip(sites, firsts, strict=True):
            own, start = x[start : start + len(clean) - first], start + len(clean) - first
            if site.step == step:
                width = x.shape[1] // site.head[1]
                columns = slice(site.head[0] * width, (site.head[0] + 1) * width)
                rows = slice(None) if site.position is None else site.position - first
                own[rows, columns] = clean[first:][rows, columns]
        return x
