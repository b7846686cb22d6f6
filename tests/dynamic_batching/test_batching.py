import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import dynamic_batching
from dynamic_batching import batch_fn_with_options
from dynamic_batching.batching import BatchedFunction
from dynamic_batching.library import load_ops
from scalable_agent_v2.backend.tracing import trace
from tests.helpers import finished


def with_batch_size(x):
    return x, tf.fill(tf.shape(x)[:1], tf.shape(x)[0])


def in_threads(function, arguments):
    with ThreadPoolExecutor(len(arguments)) as pool:
        return [pool.submit(function, argument) for argument in arguments]


@pytest.fixture(params=[False, True], ids=["a thread serves", "callers serve"])
def either_server(request, monkeypatch):
    monkeypatch.setattr(BatchedFunction, "callers_serve", request.param)


def test_the_op_is_compiled():
    assert load_ops() is not None


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])
@pytest.mark.usefixtures("either_server")
def test_calls_wait_for_the_minimum_and_get_their_own_rows(wrap):
    with batch_fn_with_options(6, timeout_ms=None)(with_batch_size) as batched:
        call, inputs = wrap(lambda x: batched(x)), [np.arange(n) + 10 * n for n in (1, 2, 3)]
        for x, future in zip(inputs, in_threads(call, inputs), strict=True):
            assert [part.numpy().tolist() for part in future.result()] == [x.tolist(), [6] * len(x)]


@pytest.mark.parametrize("load", [load_ops, lambda: None], ids=["with the op", "without"])
@pytest.mark.usefixtures("either_server")
def test_nests_strings_and_arrays(load, monkeypatch):
    monkeypatch.setattr("dynamic_batching.batching.load_ops", load)
    with dynamic_batching.batch_fn(lambda a, b: {"sum": a["x"] + 1, "text": (b + "!",)}) as batched:
        result = batched({"x": np.array([[1, 2]])}, b=np.array(["hi"]))
    assert result["sum"].numpy().tolist() == [[2, 3]] and result["text"][0] == [b"hi!"]


def test_a_timeout_runs_a_short_batch_and_the_maximum_splits_a_call():
    with batch_fn_with_options(3, 4, timeout_ms=20)(with_batch_size) as batched:
        rows, sizes = batched(np.arange(9))
    assert rows.numpy().tolist() == list(range(9)) and sizes.numpy().tolist() == [4] * 8 + [1]


@pytest.mark.usefixtures("either_server")
def test_a_wrong_shape_fails_and_later_calls_work():
    with dynamic_batching.batch_fn(lambda x: x) as batched:
        batched(np.zeros((1, 2)))
        with pytest.raises(tf.errors.InvalidArgumentError):
            batched(np.zeros((1, 3)))
        assert batched(np.ones((1, 2))).numpy().tolist() == [[1, 1]]


@pytest.mark.parametrize(
    "function", [lambda x: tf.debugging.check_numerics(x / 0, "no"), lambda x: x[:1]]
)
def test_an_error_or_lost_rows_reach_every_caller(function):
    with batch_fn_with_options(3, timeout_ms=None)(function) as batched:
        futures = in_threads(batched, [np.ones(1)] * 3)
    assert all(isinstance(future.exception(), tf.errors.OpError) for future in futures)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.usefixtures("either_server")
def test_64_threads_get_right_rows_until_a_close_frees_them_all(seed):
    random = np.random.default_rng(seed)
    batched = batch_fn_with_options(int(random.integers(1, 30)), 40, timeout_ms=5)(lambda x: 2 * x)
    batched(np.arange(1))

    def call_until_closed(number):
        if number == 0:
            time.sleep(random.uniform(0.1, 0.5))
            return batched.close()
        with pytest.raises(tf.errors.CancelledError):
            while True:
                x = np.arange(number % 7 + 1) + number
                assert batched(x).numpy().tolist() == (2 * x).tolist()
        return None

    assert [future.result() for future in in_threads(call_until_closed, range(64))] == [None] * 64


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_op_is_clean_under_the_address_and_undefined_behaviour_sanitizers(tmp_path):
    libraries = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    # With these, GCC refuses Abseil's constant pointers. The address sanitizer sees null anyway.
    left_out = "-fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute"
    variables = {
        "CXX": f"g++ -fsanitize=address,undefined {left_out} -fno-sanitize-recover=all",
        "XDG_CACHE_HOME": str(tmp_path),
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0",  # Python and TensorFlow free little at exit.
    }
    subprocess.run(
        [sys.executable, "-m", "pytest", "-s", __file__], env=os.environ | variables, check=True
    )
    (op,) = tmp_path.glob("*/*.so")
    assert b"__asan_report" in op.read_bytes()


@pytest.mark.usefixtures("either_server")
@pytest.mark.parametrize("in_turn", [False, True], ids=["usual", "in turn"])
def test_a_call_sees_the_variables_as_they_are_when_it_comes(in_turn):
    weight = tf.Variable(0.0)
    with dynamic_batching.batch_fn(lambda x: x + weight) as add:
        call = trace(lambda x: add(x), tf.zeros(1)) if in_turn else add
        for value in range(5):
            weight.assign(value)
            assert call(tf.zeros(1)).numpy() == [value]
            time.sleep(0.02)  # The server is now waiting for the next call.


def test_calls_that_come_while_a_caller_serves_share_the_next_batch():
    has_begun, may_end = threading.Event(), threading.Event()

    def pause():
        has_begun.set()
        return may_end.wait(60)

    def paused(x):
        with tf.control_dependencies([tf.numpy_function(pause, [], tf.bool)]):
            return with_batch_size(tf.identity(x))

    with batch_fn_with_options(1, 6)(paused) as batched, ThreadPoolExecutor(3) as pool:
        batched.callers_serve = True
        call = trace(lambda x: batched(x), np.arange(2))
        calls = [pool.submit(call, np.array([0, 1]))]
        assert has_begun.wait(60)
        calls += [pool.submit(call, np.array([n, n + 1])) for n in (2, 4)]
        time.sleep(0.5)
        may_end.set()
        found = [np.array(each.result()).tolist() for each in calls]
        assert found == [[[0, 1], [2, 2]], [[2, 3], [4, 4]], [[4, 5], [4, 4]]]
        with pytest.raises(tf.errors.InvalidArgumentError, match="must fit in a batch"):
            batched(np.arange(7))


def test_closing_logs_no_error_when_tensorflow_shows_them_all():
    program = """
import tensorflow as tf, dynamic_batching
with dynamic_batching.batch_fn(lambda x: x + 1) as function:
    print(function(tf.ones([1])))
"""
    Path("program.py").write_text(program)
    output = finished(program="program.py", TF_CPP_MIN_LOG_LEVEL="0")
    assert "[2.]" in output and "CANCELLED" not in output
