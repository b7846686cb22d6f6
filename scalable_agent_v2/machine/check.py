"""Check mode: tries this machine's devices with a run's settings, and gives a verdict."""

import contextlib
import platform
import tempfile
import warnings
from collections.abc import Iterator

from tabulate import tabulate

import scalable_agent_v2
from scalable_agent_v2.backend import gpus, startup
from scalable_agent_v2.errors import RunError
from scalable_agent_v2.resolve.experiment import Experiment, start_tensorflow
from scalable_agent_v2.resolve.plans import make_plan
from scalable_agent_v2.settings.config import Config
from scalable_agent_v2.settings.method_text import method_names

_OF_ACTOR_HOSTS = ("job_name", "task", "learner_address", "tls_key", "tls_certificate")


def check(given: Config) -> None:
    """Raises a RunError unless the devices agree with the CPU. It leaves no file behind."""
    if not (given.level_name or given.tasks or given.branch_from):
        given = given.changed(level_name="sequential")  # The default level needs DeepMind Lab.
    with tempfile.TemporaryDirectory(prefix="scalable-agent-") as folder:
        plan = make_plan(given.changed(logdir=folder, **dict.fromkeys(_OF_ACTOR_HOSTS)))
        faults = _try_devices(plan)
    if faults:
        raise RunError(f"The check has failed: {'; '.join(faults)}.")


def _try_devices(plan: Experiment) -> list[str]:
    config = plan.config
    start_tensorflow(config)
    import tensorflow as tf  # These load TensorFlow, which must start quietly.

    from scalable_agent_v2.backend import devices
    from scalable_agent_v2.cluster import hardware
    from scalable_agent_v2.cluster.strategies import strategy_of
    from scalable_agent_v2.machine import agreement

    strategy_of(plan.cluster)  # One over hosts must come before any op.
    print(
        f"scalable_agent_v2 {scalable_agent_v2.__version__}, TensorFlow {tf.__version__}, "
        f"Python {platform.python_version()}, {platform.platform()}, "
        f"{startup.usable_cores()} cores.\n"
        f"{config.agent} on {config.level_name}, with the {config.torso} torso and the method "
        f"{method_names(config.method)}."
    )
    found = [
        each.name for each in tf.config.list_logical_devices() if each.device_type != "TPU_SYSTEM"
    ]
    print(f"Found: {', '.join(devices.described(found))}.")
    if not devices.gpus() and config.strategy != "tpu":
        print(f"TensorFlow has no GPU: {gpus.why_unused()}.")
    used = hardware.announce(plan.cluster, plan.network, plan.spec)
    print(f"Batching op: {_batcher()}.", flush=True)
    faults: list[str] = []
    with _noting_failure(faults), devices.deterministic_ops(config.deterministic):
        with devices.on_host():
            reference = agreement.Trial(plan.changed(precision="float32", strategy="one_device"))
        trial = agreement.Trial(plan, like=reference)
        rows = list(trial.differences(reference))
        print(tabulate(rows, ["against the CPU in float32", "error", "limit"], floatfmt=".2g"))
        faults += [
            f"{name} is off by {error:.2g}" for name, error, most in rows if not error <= most
        ]
        for activity, speed in trial.speeds().items():
            print(f"{activity}: {speed:,.0f} samples a second.")
    where = f"{', '.join(used['devices'])} in {used['precision']}"
    verdict = f"FAIL on {where}: {'; '.join(faults)}" if faults else f"PASS on {where}"
    print(f"Verdict: {verdict}.", flush=True)
    return faults


def _batcher() -> str:
    from dynamic_batching.library import load_ops

    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        is_built = load_ops() is not None
    return "built" if is_built else " ".join(["not built", *(f"({x.message})" for x in said)])


@contextlib.contextmanager
def _noting_failure(faults: list[str]) -> Iterator[None]:
    import tensorflow as tf

    try:
        yield
    except (tf.errors.OpError, RunError) as error:
        text = error.message if isinstance(error, tf.errors.OpError) else str(error)
        faults.append(f"{type(error).__name__}: {' '.join(text.split())[-600:]}")
