"""Sets up TensorFlow and the allocator for speed on this machine."""

import contextlib
import ctypes
import gc
import os
import platform
import sys
import tempfile
import warnings
from collections.abc import Iterator

import joblib

from scalable_agent_v2.lazy import hidden_modules

LARGE_TORSOS = ("nature", "shallow", "deep")
WIDE_XLA_VECTORS = "--xla_cpu_prefer_vector_width=512"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.
_hidden_from_keras: list[str] = []


def usable_cores() -> int:
    """Counts what affinity and cgroups really allow."""
    return int(joblib.cpu_count())


def has_bfloat16() -> bool:
    return _has("AVX512BF16")


def vector_flags() -> list[str]:
    """For a C++ compiler. Unlike -march=native, they tell apart the machines that share a cache."""
    features = "AVX2", "AVX512F", "AVX512BW", "AVX512VL"
    return [f"-m{name.lower()}" for name in features if _has(name)] + ["-mfma"] * _has("FMA3")


def _has(cpu_feature: str) -> bool:
    from numpy._core._multiarray_umath import __cpu_features__

    return bool(__cpu_features__.get(cpu_feature))


def spare_keras_extras() -> None:
    """For our own programs. TensorFlow and Keras then load sooner, and take less memory.

    They can then not plot, resample audio, warp image files or convert JAX's models for TensorFlow
    Lite. Other code imports these libraries as usual.
    """
    _hidden_from_keras.extend(["jax", "matplotlib", "pandas", "scipy.ndimage", "scipy.signal"])


def num_evaluators(num_tasks: int) -> int:
    """Each task has one of these workers. With a few, short tasks need not wait for a long one."""
    return min(num_tasks, max(usable_cores(), 3), 8)


def start_tensorflow(threads_per_op: int = 1, parallel_ops: int = 2) -> None:
    """Imports TensorFlow quietly. If it has started already, its thread pools stay as they are."""
    if platform.libc_ver()[0] == "glibc":
        # Otherwise each large tensor is mapped, faulted in page by page, and unmapped again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**30)
        mallopt(_M_TRIM_THRESHOLD, 2**30)
    with quiet_tensorflow_import(), hidden_modules(*_hidden_from_keras):
        import tensorflow as tf

        tf.get_logger().setLevel("ERROR")
        with contextlib.suppress(RuntimeError):
            tf.config.threading.set_intra_op_parallelism_threads(threads_per_op)
            tf.config.threading.set_inter_op_parallelism_threads(parallel_ops)
        tf.config.list_physical_devices()  # It looks for GPUs here, with more notices.
        from tensorflow_probability import distributions  # noqa: F401


@contextlib.contextmanager
def quiet_tensorflow_import() -> Iterator[None]:
    """Surrounds whatever may be the first to import TensorFlow."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # Our children exec at once.
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    if _has("AVX512F"):  # XLA would use only half of each register.
        os.environ.setdefault("XLA_FLAGS", WIDE_XLA_VECTORS)
    with _standard_error_hidden(), warnings.catch_warnings(action="ignore"), _never_collected():
        yield


@contextlib.contextmanager
def _never_collected() -> Iterator[None]:
    """The imports make a million lasting objects, which each full collection would walk again."""
    if "tensorflow" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def _standard_error_hidden() -> Iterator[None]:
    """TensorFlow's C++ prints notices before it reads its log level."""
    if os.environ["TF_CPP_MIN_LOG_LEVEL"] != "3":  # The user wants them.
        yield
        return
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as sink:
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)
