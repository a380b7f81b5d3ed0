"""One model, used from several threads at once, and in long loops."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cases import random_case, random_model
from threadpoolctl import threadpool_info, threadpool_limits

import byhand
from byhand.arrays import Tokens
from byhand.engines.engine import Engine
from byhand.engines.plain import Plain
from byhand.engines.pool import Engines
from byhand.generation.beam import Search
from byhand.generation.decoder import Decoder
from byhand.runtime.thread_pool import ThreadPool, threads_allowed

SENTENCES = ["3 March 1987", "9 May 1975", "21 September 2001", "1 June 1990"]


def blas_threads():
    return [x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas"]


def calls(gpt, translator):
    batches = [gpt.batch([text]) for text in ("The cook", "A sailor")]  # of the same shape
    return [
        lambda: gpt.generate("The", seed=1, max_tokens=20),
        lambda: next(gpt.stream("A", seed=2)),
        lambda: gpt.logits([1, 2, 3]),
        lambda: gpt.activations([1, 2, 3], "*.head0.weights").popitem()[1],
        lambda: translator.translate(SENTENCES),
        *(lambda x=x: gpt.loss(x) for x in batches),
        *(lambda x=x: gpt.gradients(x, dropout=0.1)[1].flat for x in batches),
    ]


@pytest.mark.parametrize("engine", ["plain", "fast", "torch"])
def test_calls_at_once_give_the_results_of_calls_in_turn(trained, translator, engine):
    gpt = byhand.load(trained, engine)
    jobs = [*calls(gpt, byhand.load(translator, engine)), lambda: gpt.evaluate()["loss"]]
    before, expected = blas_threads(), [job() for job in jobs]
    with ThreadPoolExecutor(5) as threads:
        found = list(threads.map(lambda job: job(), jobs * 3))
    for result, wanted in zip(found, expected * 3, strict=True):
        if isinstance(wanted, str | list):
            assert result == wanted
        else:  # BLAS rounds its sums differently while another call holds it to one thread
            np.testing.assert_allclose(result, wanted, 1e-5, 1e-5)
    assert blas_threads() == before


def test_two_trainings_at_once_give_the_models_of_two_in_turn(book, small):
    def train(seed):
        return byhand.train(book, **small | {"steps": 20, "seed": seed}).weights.flat.tobytes()

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(train, [1, 2])) == [train(1), train(2)]


def test_pools_that_overlap_leave_blas_as_it_was():
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as other:
        before, allowed = blas_threads(), threads_allowed()
        first, second = ThreadPool(1).__enter__(), other.submit(ThreadPool(1).__enter__).result()
        first.__exit__()
        assert set(blas_threads()) <= {1} and threads_allowed() == allowed
        other.submit(second.__exit__).result()
        assert blas_threads() == before


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_an_interrupt_stops_the_other_threads_in_the_middle_of_a_search(error):
    model, weights, _ = random_case(0, encoder_layers=0, layers=1, context=400)
    searching, steps, alive = threading.Event(), [], threading.active_count()

    def watch(*_):
        steps.append(None)
        searching.set()

    def job(engine, _):
        if threading.current_thread() is threading.main_thread():
            searching.wait()
            raise error
        Search(2).run(model, engine, Tokens.pack([[1] * 80]), 0, -1, watch)  # 321 steps

    with pytest.raises(error), ThreadPool(2) as pool:
        Engines([Plain(weights), Plain(weights)], pool).map(job, range(50))
    assert 0 < len(steps) < 321 and threading.active_count() <= alive


@pytest.mark.parametrize("engine", ["plain", "fast", "torch"])
def test_no_call_leaves_arrays_for_the_garbage_collector(trained, translator, engine):
    jobs = calls(byhand.load(trained, engine), byhand.load(translator, engine))
    for job in jobs:
        job()
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        for job in jobs:
            job()
        gc.collect()
        cycles = [x for x in gc.garbage if isinstance(x, Engine | Decoder | np.ndarray)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert not cycles


def test_an_idle_engine_keeps_no_gradient_and_goes_with_its_model():
    model, text, _ = random_model(0, encoder_layers=0)
    model.saved.weights = model.saved.weights.copy(np.float32)
    model = byhand.Model(model.saved, "random", "fast")
    gc.disable()
    try:
        gradients = [weakref.ref(model.gradients(model.batch([text]))[1].flat.base) for _ in "abc"]
        model.generate(text, max_tokens=9)
        (engine,) = map(weakref.ref, model.engines.idle)
        assert [x() is None for x in gradients] == [True] * 3
        del model
        assert engine() is None
    finally:
        gc.enable()
