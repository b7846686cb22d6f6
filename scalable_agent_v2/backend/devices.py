"""Where a run's arithmetic is done, and in which precision."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import tensorflow as tf
from tensorflow.python.framework.config import disable_op_determinism, is_op_determinism_enabled

from scalable_agent_v2.backend import startup
from scalable_agent_v2.backend.scopes import having
from scalable_agent_v2.settings.parts import NetworkSettings

HOST = "/device:CPU:0"
_is_on_host = ContextVar("is_on_host", default=False)


def gpus() -> list[str]:
    return [] if _is_on_host.get() else _logical_gpus()


def is_plain_cpu() -> bool:
    """Whether the ops that are made now will run on a CPU, one by one."""
    return not (gpus() or tf.__internal__.get_enclosing_xla_context())


def for_acting() -> str:
    """A TPU only learns: each call of it has too long a wait for one step's inference."""
    return next(iter(gpus()), HOST)


def hosted(function: Callable[..., Any]) -> Callable[..., Any]:
    """For loops over environments. On a GPU, their growing lists of frames would go to and fro."""
    return _placed(function, HOST)


def acting(function: Callable[..., Any]) -> Callable[..., Any]:
    """For the network, inside such a loop."""
    return _placed(function, for_acting())


@contextlib.contextmanager
def on_host() -> Iterator[None]:
    """What is built meanwhile is as on a machine without accelerators."""
    with having(_is_on_host, True), tf.device(HOST):
        yield


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """XLA pays on a GPU. On a CPU it is slower than oneDNN for all but small dense networks."""
    return tf.function(function, jit_compile=True, autograph=False)


def precision_of(settings: NetworkSettings) -> str:
    """Returns what the built-in torsos of images compute in. All else is float32."""
    if settings.torso not in (*startup.LARGE_TORSOS, "small"):
        return "float32"
    if settings.precision != "auto":
        return settings.precision
    if settings.strategy == "tpu":
        return "bfloat16"
    has_it = all(map(_is_ampere_or_newer, _gpu_details())) if gpus() else startup.has_bfloat16()
    return "bfloat16" if has_it else "float32"


def as_it_acts(settings: NetworkSettings) -> NetworkSettings:
    """Returns the settings of a copy of the network that only acts, which it never does on a TPU.

    On a CPU the `small` torso acts without oneDNN, so its bfloat16 would be widened in each step.
    """
    precision = "float32" if settings.torso == "small" and not gpus() else settings.precision
    return dataclasses.replace(settings, strategy="one_device", precision=precision)


def described(names: list[str]) -> list[str]:
    """Returns each device's short name, with its model if it is a GPU."""
    models = [each.get("device_name") for each in _gpu_details()]
    models_by_name = {f"GPU:{index}": f" ({model})" for index, model in enumerate(models) if model}
    short = (name.rpartition("device:")[2] for name in names)
    return [name + models_by_name.get(name, "") for name in short]


@contextlib.contextmanager
def deterministic_ops(is_wanted: bool) -> Iterator[None]:
    """A GPU's sums otherwise come in any order. The setting holds for the whole process."""
    with contextlib.ExitStack() as stack:
        if is_wanted and not is_op_determinism_enabled():
            tf.config.experimental.enable_op_determinism()
            stack.callback(disable_op_determinism)
        yield


def _placed(function: Callable[..., Any], device: str) -> Callable[..., Any]:
    def placed(*arguments: Any) -> Any:
        with tf.device(device):
            return function(*arguments)

    return placed


def _logical_gpus() -> list[str]:
    return [device.name for device in tf.config.list_logical_devices("GPU")]


def _gpu_details() -> list[dict[str, Any]]:
    return list(
        map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    )


def _is_ampere_or_newer(details: dict[str, Any]) -> bool:
    return bool(details.get("compute_capability", (0, 0)) >= (8, 0))
