"""A user's own code gives the same result on every engine, with and without the KV cache."""

import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from cases import differentiate, random_batch, random_config, random_model, random_weights, read
from numpy.testing import assert_allclose
from own_blocks import BLOCKS, Ripple, Rippled, with_mask

import byhand
from byhand import ByhandError
from byhand.arrays import Batch, Tokens, Weights
from byhand.engines.engine import DropoutState
from byhand.engines.fast import Fast
from byhand.engines.loading import load_engine
from byhand.engines.ops import AttentionMask, Scope
from byhand.engines.plain import Plain
from byhand.engines.pytorch import Torch
from byhand.engines.pytorch.ops import FUNCTIONS
from byhand.engines.tape import Derivative, Op
from byhand.explain.trace.lens import lens
from byhand.generation.beam import Search
from byhand.generation.decoder import Decoder
from byhand.model import lora
from byhand.model.init import initial_weights
from byhand.model.layers import Layer, Linear, Sequential
from byhand.model.transformer import Block, Embedding, ParallelBlock, Residual, Transformer
from byhand.own_code import OwnCode

CONFIG = random_config(
    0, encoder_layers=0, layers=2, context=48, vocabulary=11, activation="relu", norm_place="pre"
)
LENGTHS = [[9, 12], [11, 10], [3, 18], [20, 1], [7, 14]]  # one shape, as replay sees them
ENGINES = pytest.mark.parametrize("engine", [Fast, Torch])


class WarmUp(Block):
    calls = 0

    def __call__(self, ops, x, context, cross):
        self.calls += 1
        x = ops.scale(f"{self.name}.warm", x, min(1, self.calls / 8))
        return super().__call__(ops, x, context, cross)


NOT_CAUSAL = {"not causal!": with_mask(partial(replace, causal=False))}


def steps(kind, block=None, loss=None, lengths=LENGTHS, config=CONFIG):
    """The loss and the gradient at each step, on one engine, as in training."""
    model = Transformer(config, block)
    engine = kind(random_weights(model, 0, np.float32))
    objective, gradient = partial(loss, model) if loss else model.loss, engine.weights.zeros()
    found, replay = [], OwnCode(model).allows_replay and not loss
    for step, each in enumerate(lengths):
        batch = random_batch(config, step, each)
        batch.labels[:step] = -1
        value = engine.differentiate(objective, batch, gradient, DropoutState(0.1, step), replay)
        found.append([value, *gradient.in_numpy().flat])
    return np.array(found)


def assert_same(found, expected):
    assert_allclose(found, expected, 1e-3, 2e-4)


@ENGINES
@pytest.mark.parametrize("name", ["warm-up", *BLOCKS, *NOT_CAUSAL])
def test_a_block_trains_as_on_the_plain_engine(engine, name):
    block = (BLOCKS | NOT_CAUSAL).get(name, WarmUp)
    expected = steps(Plain, block)
    assert abs(expected[-1, 0] - steps(Plain)[-1, 0]) > 1e-4
    assert_same(steps(engine, block), expected)


@pytest.mark.parametrize("engine", [Plain, Fast, Torch])
@pytest.mark.parametrize("name", BLOCKS | NOT_CAUSAL)
def test_a_block_decodes_as_it_reads_a_whole_text(engine, name):
    model = Transformer(CONFIG, (BLOCKS | NOT_CAUSAL)[name])
    weights, rng = random_weights(model, 0, np.float32), np.random.default_rng(0)
    ops, texts = engine(weights), [[], []]
    decoder = Decoder(model, ops, 2)
    for step, lengths in enumerate([(2, 1), *[(1, 1)] * 6]):
        if step == 4:
            decoder.fork(np.array([1, 1]))
            texts = [texts[1]] * 2
        new = [list(rng.integers(11, size=n)) for n in lengths]
        texts = [text + more for text, more in zip(texts, new, strict=True)]
        expected = [model.logits(Plain(weights), Tokens.pack([x])).value[-1] for x in texts]
        assert_same(read(decoder, new), expected)
    assert decoder.own_code.allows_cache != name.endswith("!")


@pytest.mark.parametrize("name", BLOCKS)
def test_a_blocks_gradient_equals_finite_differences(name):
    model = Transformer(replace(CONFIG, activation="gelu"), BLOCKS[name])
    weights, batch = random_weights(model, 0), random_batch(CONFIG, 0, [5, 3])
    _, gradient = differentiate(Plain(weights), model, batch)
    direction, losses = np.random.default_rng(0).normal(size=len(weights.flat)), []
    for change in (1e-6, -2e-6):
        weights.flat += change * direction
        losses.append(model.loss(Plain(weights), batch).value.item())
    assert (losses[0] - losses[1]) / 2e-6 == pytest.approx(gradient.flat @ direction, 1e-5)


@pytest.mark.parametrize("engine", [Plain, Fast, Torch])
@pytest.mark.parametrize("layers", [1, 2])
def test_a_block_that_runs_twice_is_two_layers_with_the_same_weights(engine, layers):
    block = BLOCKS["twice!" if layers == 1 else "one for all"]
    shared, apart = Transformer(replace(CONFIG, layers=layers), block), Transformer(CONFIG)
    weights, copies = random_weights(shared, 0, np.float32), random_weights(apart, 0)
    for name in copies:
        copies[name] = weights[name.replace("decoder.1.", "decoder.0.")]
    batch = random_batch(CONFIG, 0, [5, 3])
    loss, gradient = differentiate(engine(weights), shared, batch)
    expected_loss, parts = differentiate(Plain(copies), apart, batch)
    assert loss == pytest.approx(expected_loss, 1e-4)
    for name, found in gradient.items():
        names = {name, name.replace("decoder.0.", "decoder.1.")}
        assert_same(found, sum(parts[x] for x in names))


@pytest.mark.parametrize("engine", ["plain", "fast", "torch"])
def test_each_run_of_a_sublayer_can_be_read_and_patched(engine):
    model = byhand.create(["abc"], layers=2, width=8, heads=2, block=BLOCKS["twice!"])
    model.weights.flat[:] = np.random.default_rng(0).normal(size=len(model.weights.flat))
    model = byhand.Model(model.saved, "twice", engine)
    trace, found = model.explain("abc"), model.activations("abc", "decoder.1.*.head0.weights")
    assert list(found) == [f"decoder.1.{x}.head0.weights" for x in ("attention", "attention_2")]
    for name, weights in found.items():
        assert_same(weights, trace[name])

    table, step = model.patch("abc", "acc", "a", "b", "layers"), "decoder.0.feed_forward_2.output"
    assert table.columns == ["attention", "feed_forward", "attention_2", "feed_forward_2"]
    a, b = model.logits("acc", replace={step: trace[step]})[-1, model.encode("ab")[1:]]
    assert table.values[0, 3] == pytest.approx(a - b, abs=1e-3)


@pytest.mark.parametrize("wrapped", ["attention", "feed_forward", "sublayer", "nothing"])
def test_a_parallel_block_stays_parallel_whatever_its_parts_are(wrapped):
    class Passing(Layer):
        def __init__(self, inner):
            super().__init__(inner.name)
            self.inner = inner

        def __call__(self, ops, *inputs):
            return self.inner(ops, *inputs)

    class Own(Block):
        def __init__(self, name, config, cross):
            super().__init__(name, config, cross)
            if wrapped == "attention":
                self.attention = Passing(self.attention)
            if wrapped == "feed_forward":
                self.feed_forward = Sequential(name, self.feed_forward)
            if wrapped == "sublayer":
                self.feed_forward.sublayer = Sequential(name, self.feed_forward.sublayer)

        def __call__(self, ops, x, context, cross):
            return super().__call__(ops, x, context, cross)

    def logits(config, block=None):
        model = Transformer(config, block)
        return model.logits(Plain(random_weights(model, 0)), Tokens.pack([[1, 2, 3]])).value

    parallel = replace(CONFIG, parallel_residual=True)
    assert_allclose(logits(parallel, Own), logits(parallel), atol=1e-12)
    assert abs(logits(parallel) - logits(CONFIG)).max() > 1e-2


def test_a_parallel_block_leaves_out_no_sublayer():
    model = Transformer(replace(CONFIG, encoder_layers=1), ParallelBlock)
    _, gradient = differentiate(
        Plain(random_weights(model, 0)), model, random_batch(model.config, 0, [4])
    )
    assert gradient["encoder.0.attention.values.weight"].any()
    with pytest.raises(ByhandError, match="needs the residual"):
        replace(CONFIG, parallel_residual=True, residual=False)


def test_merging_the_adapters_of_a_shared_matrix_changes_no_logit():
    class KeysAsValues(Block):
        def __init__(self, name, config, cross):
            super().__init__(name, config, cross)
            attention = self.attention.sublayer
            attention.values.weight = attention.keys.linear.weight

    adapted, base = (Transformer(replace(CONFIG, lora_rank=n), KeysAsValues) for n in (2, 0))
    weights, tokens = random_weights(adapted, 0), Tokens.pack([[1, 2, 3]])
    merged = Weights(base.parameters(), np.float64)
    for parameter, source in lora.merging(weights).items():
        merged[parameter.name] = source(slice(None))
    expected = adapted.logits(Plain(weights), tokens).value
    assert_allclose(base.logits(Plain(merged), tokens).value, expected)


def model_of(block, engine=None, encoder_layers=0):
    saved = random_model(0, encoder_layers=encoder_layers, layers=2)[0].saved
    weights = random_weights(Transformer(saved.config, block), 0, "f4" if engine else "f8")
    return byhand.Model(replace(saved, weights=weights, block=block), "own", engine)


def test_an_engine_that_is_lent_again_refuses_what_the_last_call_left_on_it():
    class FirstInput(Block):
        def __call__(self, ops, x, context, cross):
            ops.first = getattr(ops, "first", x)
            return ops.add("sum", x, ops.first)

    model = model_of(FirstInput, "fast")
    model.logits([1, 2])
    with pytest.raises(ByhandError, match="another pass"):
        model.logits([3, 4])


@pytest.mark.parametrize(("setting", "value"), [("window", 2), ("bias", np.eye(1, 4))])
def test_cross_attention_has_no_distances(setting, value):
    """They would be counted from the target's end, so a token's logits would depend on it."""

    class Near(Block):
        def __init__(self, name, config, cross):
            super().__init__(name, config, cross)
            if cross:
                setattr(self.cross_attention.sublayer, setting, value)

    model = model_of(Near, encoder_layers=1)
    with pytest.raises(ByhandError, match="cross_attention has a window or a bias"):
        model.logits([0, 2], [1, 2, 3, 4])


def test_the_lens_reads_what_a_block_returns_and_not_its_last_step():
    class Penalised(Block):
        def __call__(self, ops, x, context, cross):
            x = super().__call__(ops, x, context, cross)
            ops.add_loss("penalty", ops.mean("size", ops.multiply("squares", x, x)))
            return x

    found, stock = (lens(model_of(x).explain("w1 w2").record) for x in (Penalised, Block))
    assert list(found) == list(stock)
    assert_allclose(list(found.values()), list(stock.values()))


def test_activations_reach_the_later_runs_of_a_shared_block():
    class Halved(BLOCKS["one for all"]):
        def __call__(self, ops, x, context, cross):
            return ops.scale(f"{self.name}.half", super().__call__(ops, x, context, cross), 0.5)

    model = model_of(Halved)
    found, trace = model.activations("w1 w2", "decoder.0.half*"), model.explain("w1 w2")
    assert list(found) == ["decoder.0.half", "decoder.0.half_2"]
    assert_allclose(found["decoder.0.half_2"], trace["decoder.0.half_2"])


@pytest.mark.parametrize("engine", [Plain, Fast, Torch])
def test_a_result_that_is_kept_outside_the_pass_is_refused(engine):
    kept = []

    class Remembering(Block):
        def __call__(self, ops, x, context, cross):
            kept.append(x)
            return ops.add("sum", x, kept[0])

    with pytest.raises(ByhandError, match=r"test_user_code.py, line \d+: .* another pass"):
        steps(engine, Remembering, lengths=[[4]] * 2)


@pytest.mark.parametrize("engine", [Plain, Fast, Torch])
def test_a_parameter_that_no_layer_holds_is_refused(engine):
    class Forgetful(Block):
        def __call__(self, ops, x, context, cross):
            return ops.multiply("gained", x, self.declare("gain", (CONFIG.width,), "gain"))

    with pytest.raises(ByhandError, match=r"line \d+: decoder.0.gain has no weights"):
        steps(engine, Forgetful)


def test_two_unlike_parameters_of_one_name_are_refused():
    class Clashing(Block):
        def __init__(self, name, config, cross):
            super().__init__(name, config, cross)
            self.more = Linear(f"{name}.attention.values", 3, 99)

    with pytest.raises(ByhandError, match=r"are called decoder\.0\.attention\.values\.weight"):
        Transformer(CONFIG, Clashing).parameters()


def test_an_op_cannot_take_the_name_of_one_of_ours():
    with pytest.raises(ByhandError, match="has an op called relu"):
        type("Leaky", (Op,), {}, kind="relu")


def test_an_adapter_is_not_merged_into_a_matrix_that_a_block_reads_by_itself():
    class Reusing(Block):
        def __call__(self, ops, x, context, cross):
            again = ops.linear("again", x, self.attention.sublayer.values.weight)
            return super().__call__(ops, again, context, cross)

    stock = byhand.create(["abc"], width=8, heads=2).saved
    config = replace(stock.config, lora_rank=2)
    weights = random_weights(Transformer(config, Reusing), 0, np.float32)
    model = byhand.Model(replace(stock, config=config, weights=weights, block=Reusing), "tuned")
    with pytest.raises(ByhandError, match=r"line \d+: .*values.weight without its adapter"):
        model.save("merged")


def test_lora_reaches_layers_in_tuples_and_dictionaries():
    model = Transformer(replace(CONFIG, lora_rank=2), BLOCKS["in containers"])
    trainable = {x.name for x in model.parameters() if x.trainable and "0.feed" in x.name}
    assert trainable == {f"decoder.0.feed_forward.{x}.lora_{y}" for x in "abc" for y in "ab"}


@pytest.mark.parametrize("engine", [Plain, Fast])
@pytest.mark.parametrize("name", ["twice!", "twice, cached", "one for all"])
def test_a_translators_beam_has_the_probabilities_of_a_whole_pass(engine, name):
    config = random_config(1, encoder_layers=1, layers=2, vocabulary=11, context=9)
    model, sources = Transformer(config, BLOCKS[name]), [[1, 2], [3]]
    weights = random_weights(model, 0, np.float32)
    found = Search(3).run(model, engine(weights), Tokens.pack(sources), 0, -1)
    for source, hypotheses in zip(sources, found, strict=True):
        for ids, log_probability, *_ in hypotheses:
            batch = Batch(Tokens.pack([[0, *ids[:-1]]]), np.array(ids), Tokens.pack([source]))
            loss = model.loss(Plain(weights), batch).value.item()
            assert log_probability == pytest.approx(-loss * len(ids), abs=1e-3)


@pytest.mark.parametrize("window", [1, 5, 40])
def test_a_window_equals_the_same_rule_written_as_a_mask(window):
    class Written(AttentionMask):
        @property
        def mask(self):
            distance = np.subtract.outer(*[np.arange(self.keys.real.shape[1])] * 2)
            return (distance >= 0) & (distance < window)

    config, lengths = replace(CONFIG, context=90), [[90, 37]]
    written = with_mask(lambda mask: Written(mask.queries, mask.keys, True))
    found = steps(Fast, with_mask(partial(replace, window=window)), None, lengths, config)
    assert_same(found, steps(Plain, written, None, lengths, config))


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("rows", [1, CONFIG.heads])
def test_a_bias_table_equals_the_same_bias_as_a_function(rows, causal):
    config, lengths = replace(CONFIG, context=90), [[90, 37]]

    class Table(Block):
        def __init__(self, name, config, cross):
            super().__init__(name, config, cross)
            self.table = self.declare("table", (rows, 50), "gain")

        def __call__(self, ops, x, context, cross):
            def function(queries, keys):
                table = ops.weights.in_numpy()[self.table.name]
                return table[:, np.minimum(abs(queries - keys)[:, 0], 49)].swapaxes(0, 1)

            bias = function if as_function else self.table
            mask = replace(context.mask, bias=bias, causal=causal, window=45 * causal)
            return super().__call__(ops, x, replace(context, mask=mask), cross)

    as_function = False
    expected = steps(Plain, Table, None, lengths, config)
    for engine in (Fast, Torch):  # PyTorch's gradient of the table comes from autograd
        assert_same(steps(engine, Table, None, lengths, config), expected)
    as_function = True
    for engine in (Plain, Fast):
        found = steps(engine, Table, None, lengths, config)
        assert_same(found[found != 0], expected[found != 0])
        assert np.abs(expected[found == 0]).max() > 1e-3  # a function learns nothing


@pytest.mark.parametrize("wrong", [lambda self: True, None, np.array([0, -np.inf])])
def test_a_mask_that_is_not_true_or_false_is_refused(wrong):
    kind = type("Wrong", (AttentionMask,), {"mask": wrong})
    with pytest.raises(ByhandError, match=r"Wrong\.mask must be a property"):
        steps(Fast, with_mask(lambda mask: kind(mask.queries, mask.keys, True)))


@pytest.mark.parametrize("name", ["one for all", "feed-forward twice"])
def test_a_block_that_only_arranges_our_layers_is_replayed(name):
    engines = []
    steps(lambda x: engines.append(Fast(x)) or engines[0], BLOCKS[name])
    assert any(engines[0].programs.known.values())


def test_a_replayed_mean_divides_by_its_own_batchs_count():
    engines = []
    assert_same(steps(lambda x: engines.append(Fast(x)) or engines[0]), steps(Plain))
    assert any(engines[0].programs.known.values())


@ENGINES
def test_a_loss_of_ones_own_trains_as_on_the_plain_engine(engine):
    def loss(model, ops, batch):
        weighted = ops.scale("weighted", model.loss(ops, batch), float(batch.inputs.ids.sum() % 7))
        row = ops.gather("row", model.output, np.array([0]))
        return ops.add("total", weighted, ops.unembed("penalty", row, row))

    assert_same(steps(engine, loss=loss), steps(Plain, loss=loss))


def decoded(kind, block):
    """Wide enough for the fast engine to reuse its buffers."""
    config = replace(CONFIG, layers=2, width=CONFIG.heads * 16, feed_forward=64, norm_place="pre")
    model, count = Transformer(config, block), 2048 // config.width
    decoder = Decoder(model, kind(random_weights(model, 0, np.float32)), count)
    return [read(decoder, [[(step + n) % 11] for n in range(count)]) for step in range(8)]


class Counting(Linear):
    cacheable, calls, kept = True, 0, ()

    def __call__(self, ops, x):
        self.calls += 1
        assert all((x.value == copy).all() for x, copy in self.kept)
        self.kept += ((x, x.value.copy()),)
        return ops.scale(f"{self.name}.count", super().__call__(ops, x), self.calls / 4)


class Drifting(Op, kind="drifting"):
    per_token, calls = True, 0

    def forward(self, x):
        Drifting.calls += 1
        self.factor = 1 + Drifting.calls / 30
        return x * self.factor

    def backward(self, grad):
        return (grad * self.factor,)


class Same(Layer):
    def __call__(self, ops, x):
        return x


class SetUp(Block):
    def __init__(self, name, config, cross):
        super().__init__(name, config, cross)
        attention, width, Drifting.calls = self.attention.sublayer, config.width, 0
        attention.bias, attention.output = np.arange(9.0)[None], Counting(f"{name}.o", width, width)
        self.feed_forward.sublayer.activation = "drifting"


class OnlyAnOp(Block):
    def __init__(self, name, config, cross):
        super().__init__(name, config, cross)
        self.feed_forward.sublayer.activation, Drifting.calls = "drifting", 0


@pytest.mark.parametrize("block", [SetUp, OnlyAnOp])
def test_decoding_calls_the_users_layers_and_ops_every_time(block):
    assert_same(decoded(Fast, block), decoded(Plain, block))


class Uneven(Counting):
    """What it does, and which parameters it uses, change from step to step."""

    def __init__(self, name, width):
        super().__init__(name, width, width)
        self.late = self.declare("late", (width,), "gain")

    def __call__(self, ops, x):
        y = ops.dropout(f"{self.name}.noise", super().__call__(ops, ops.shift(f"{self.name}.s", x)))
        if self.calls > 3:
            y = ops.multiply(f"{self.name}.gained", y, self.late)
            ops.add_loss(f"{self.name}.loss", ops.max(f"{self.name}.top", y), 0.5)
        return y


@pytest.mark.parametrize("more", [{}, {"encoder_layers": 1}, {"lora_rank": 2}])
def test_training_calls_the_users_layers_and_ops_every_time(more):
    class Own(SetUp):
        def __init__(self, name, config, cross):
            super().__init__(name, config, cross)
            attention, width = self.attention.sublayer, config.width
            attention.bias = self.declare("table", (1, 5), "gain")
            attention.output = Sequential(name, Uneven(f"{name}.o", width), Same(name))

    config = replace(CONFIG, width=CONFIG.heads * 16, feed_forward=64, **more)
    lengths = [[35, 30], [20, 45], [40, 25]] * 2
    assert_same(steps(Fast, Own, None, lengths, config), steps(Plain, Own, None, lengths, config))


def test_torch_compile_is_not_used_on_a_users_code(monkeypatch):
    monkeypatch.delattr(torch, "compile")
    notes, even = [], [[6, 6]] * 4
    engine = load_engine("torch", notes.append, compile=True)
    assert_same(steps(engine, WarmUp, lengths=even), steps(Plain, WarmUp, lengths=even))
    assert len(notes) == 1 and "torch.compile is off" in notes[0]


def test_an_ops_own_torch_function_is_used(monkeypatch):
    expected = steps(Plain, Rippled)
    monkeypatch.setitem(FUNCTIONS, "ripple", lambda x: x + x.sin() / 2)
    monkeypatch.delattr(Ripple, "forward")
    assert_same(steps(Torch, Rippled), expected)


@pytest.mark.parametrize("engine", [Plain, Fast, Torch])
def test_a_mistake_is_refused_with_the_users_line(engine):
    class Negative(Block):
        def __call__(self, ops, x, context, cross):
            return ops.gather("earlier", x, np.arange(x.shape[0]) - 1)

    class Misspelt(Block):
        def __call__(self, ops, x, context, cross):
            return ops.activate("active", x, "rleu")

    for block in (Negative, Misspelt):
        line = block.__call__.__code__.co_firstlineno + 1
        with pytest.raises(ByhandError, match=f"test_user_code.py, line {line}"):
            steps(engine, block)


def test_a_users_layers_know_their_scope_whatever_their_ops_are_called():
    class Anonymous(Layer):
        def __call__(self, ops, x):
            return ops.dropout(f"noise {ops.scope.stack[::-1]}", x)

    class Noisy(Block):
        def __init__(self, name, config, cross):
            super().__init__(name, config, cross)
            self.noise = Residual(Anonymous(f"{name}.noise"), config)

        def __call__(self, ops, x, context, cross):
            return self.noise(ops, super().__call__(ops, x, context, cross))

    config = random_config(0, encoder_layers=1, layers=1)
    model, batch = Transformer(config, Noisy), random_batch(config, 0)
    ops = Plain(random_weights(model, 0))
    ops.start(DropoutState(0.5, 1, (3, 7)))
    model.loss(ops, batch)
    assert ops.ops["noise redocne"].scope == Scope("encoder", 0, "noise")
    assert ops.ops["decoder.0.attention.residual"].scope == Scope("decoder", 0, "attention")
    assert [ops.ops[x].seed[1] for x in ("noise redoced", "noise redocne")] == [3, 7]
    found, expected = (differentiate(x(ops.weights), model, batch, 0.5)[0] for x in (Torch, Plain))
    assert found == pytest.approx(expected)


def test_a_stock_model_is_replayed_in_training_and_in_decoding(book, small):
    """To miss the replay would cost speed, and change no result."""
    passes = []

    def count_passes(frame, event, _):
        if event == "call" and frame.f_code is Embedding.__call__.__code__:
            passes.append(frame.f_locals["ops"].learning)

    settings = small | {"engine": "fast", "threads": 1}
    sys.setprofile(count_passes)
    try:
        model = byhand.train(book, **settings)
        after_training = len(passes)
        byhand.Model(model.saved, "copy", "fast").generate("The", max_tokens=12, temperature=0)
    finally:
        sys.setprofile(None)
    assert 0 < sum(passes) < 10 < small["steps"] and 0 < len(passes) - after_training < 5


def test_an_op_that_is_defined_once_trains_decodes_and_explains(book, small):
    class Softsign(Op, kind="softsign"):
        about = "Each number is squashed to between −1 and 1."
        derivatives = (Derivative("1 over the squared denominator.", "they multiply."),)
        per_token = True

        def forward(self, x):
            self.denominator = self.step("denominator", 1 + np.abs(x))
            return x / self.denominator

        def backward(self, grad):
            return (grad / self.denominator**2,)

    class Squashed(Block):
        def __init__(self, name, config, cross):
            super().__init__(name, config, cross)
            self.feed_forward.sublayer.activation = "softsign"
            self.fixed = self.declare("fixed", (config.width,) * 2, "matrix", trainable=False)

        def __call__(self, ops, x, context, cross):
            x = ops.add(f"{self.name}.sum", x, ops.linear(f"{self.name}.mixed", x, self.fixed))
            return super().__call__(ops, x, context, cross)

    settings = small | {"steps": 5, "block": Squashed, "threads": 1}
    expected = byhand.train(book, engine="plain", out="m", **settings)
    initial = initial_weights(expected.transformer, 0)["decoder.0.fixed"]
    for engine in ("fast", "torch"):
        found = byhand.train(book, engine=engine, **settings).weights
        assert_allclose(found.flat, expected.weights.flat, atol=2e-3)
        assert initial.any() and (found["decoder.0.fixed"] == initial).all()

    model, name = byhand.load("m", "fast", Squashed), "decoder.0.feed_forward.activation"
    assert model.generate("The", seed=0) == expected.generate("The", seed=0)
    trace = model.explain("The cook", backward=True)
    assert Softsign.about in " ".join(str(trace.only(name)).split())
    assert "update.decoder.0.fixed" not in trace and "update.embedding.weight" in trace
    inner = model.activations(model.encode("The cook"), f"{name}.denominator")
    assert_same(inner[f"{name}.denominator"], trace[f"{name}.denominator"])
