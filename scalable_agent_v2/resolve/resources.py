"""Refuses runs that are too large for this machine, before anything is allocated."""

import math
import resource
import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import psutil
from tqdm import tqdm

from scalable_agent_v2.backend import startup
from scalable_agent_v2.environments.spaces import SharedSpec
from scalable_agent_v2.environments.tasks import Task
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.settings.config import Config
from scalable_agent_v2.settings.method_text import setting_in

MAX_PHASES = 100_000
_BYTES_OF_A_RUN, _BYTES_OF_A_WORKER = 2e9, 50e6
_BYTES_OF_A_WEIGHT = 20  # With its gradient, the optimizer's slots and the copies that play.
_CAPACITY = "replay_capacity_frames"  # A flag for an agent's buffer, and a setting of a method.
_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


def usable_memory() -> float:
    """The least of the machine's memory, a container's limit and `ulimit -v`."""
    limits = [psutil.virtual_memory().total, resource.getrlimit(resource.RLIMIT_AS)[0]]
    if _CGROUP_LIMIT.exists() and (text := _CGROUP_LIMIT.read_text().strip()).isdecimal():
        limits.append(int(text))
    return float(min(limit for limit in limits if limit > 0))


def runs_at_once(cores: int) -> int:
    return max(1, min(cores, int(usable_memory() // _BYTES_OF_A_RUN)))


def worker_bytes(config: Config, num_tasks: int) -> float:
    """All workers together may keep environments in a quarter of the memory."""
    return usable_memory() / 4 / (config.local_workers + startup.num_evaluators(num_tasks))


def likely_replay_bytes(config: Config, spec: SharedSpec, frames: float = math.inf) -> float:
    return 3 * _least_file_bytes(config, spec, frames) + _least_buffer_bytes(config, spec, frames)


def refuse_too_large(
    config: Config, spec: SharedSpec, tasks: Mapping[str, Task], folder: Path, *, is_new: bool
) -> None:
    if config.frames_per_task and (
        config.total_environment_frames > MAX_PHASES * np.mean(config.frames_per_task)
    ):
        raise ConfigError(f"The run has over {MAX_PHASES:,} phases; raise --frames_per_task.")
    length = config.unroll_length + 1
    environments = config.local_actors * config.environments_per_actor
    learned: float = (config.batch_size or environments) * (2 if config.replay else length)
    if setting_in(config.method, "keeps_fresh"):  # The replayed rows are added to each batch.
        learned /= 1 - (setting_in(config.method, "replay_ratio") or 0)
    # Copies in flight, and the learner's float activations.
    batches = _numbers(spec) * 3 * environments * length + config.local_workers * _BYTES_OF_A_WORKER
    batches += learned * (12 * _numbers(spec) + 16 * (config.hidden_size or 0))
    # Each step holds a policy, and the losses make several more of that size.
    outputs = sum(spec.actions.counts) or spec.actions.size
    batches += 4 * outputs * (3 * environments * length + 8 * learned)
    if (network := _BYTES_OF_A_WEIGHT * least_weights(config, spec)) > usable_memory():
        raise ConfigError(
            f"The network needs at least {_size(network)} of memory, and there is "
            f"{_size(usable_memory())}. Lower --hidden_size, --hidden_layers or --filters_scale."
        )
    if not config.has_actor_hosts:
        batches += environments * max(tasks[name].engine.bytes_each for name in config.tasks)
    # Every slot has an entry in memory, however short the run. A checkpoint copies the buffer.
    slots = (config.replay_capacity_frames or 0) // config.num_action_repeats
    of_slots = slots * (48 + 16 * sum(x.shape[-1] for x in spec.inputs))
    replay = max(2 * _least_buffer_bytes(config, spec), of_slots)
    row_frames = config.num_action_repeats * (1 if config.replay else config.unroll_length)
    replay += 18 * (setting_in(config.method, _CAPACITY) or 0) / row_frames
    if batches + replay > usable_memory():
        flags = "--batch_size, --unroll_length, --num_actors or --environments_per_actor"
        raise ConfigError(
            f"Environments and batches need at least {_size(batches)} of memory and the replay "
            f"{_size(replay)}, and there is {_size(usable_memory())}. "
            f"Lower {_capacity_as_typed(config) if replay > batches else flags}."
        )
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    disk = _least_file_bytes(config, spec) + _least_buffer_bytes(config, spec)
    free = shutil.disk_usage(existing).free
    if is_new and disk > free:
        raise ConfigError(
            f"The replay needs at least {_size(disk)} of disk, and {_size(free)} is free. "
            f"Lower {_capacity_as_typed(config)}."
        )


def least_weights(config: Config, spec: SharedSpec) -> float:
    """Counts a built-in torso's dense layers, and takes the fewest features that they can read."""
    pixels = sum(x.shape[0] * x.shape[1] for x in spec.inputs if x.kind == "image")
    features = pixels * (config.filters_scale or 1) * (8 if config.torso == "small" else 1 / 32)
    width = config.hidden_size or 0
    return width * (features + width * ((config.hidden_layers or 1) - 1))


def _least_file_bytes(config: Config, spec: SharedSpec, frames: float = math.inf) -> float:
    """Of a method's replay. Even the plainest frames compress no further."""
    steps = _steps_kept(config, setting_in(config.method, _CAPACITY), frames)
    return steps * (20 + _numbers(spec) / 500)


def _least_buffer_bytes(config: Config, spec: SharedSpec, frames: float = math.inf) -> float:
    sizes = [x.shape[0] * x.shape[1] if x.kind == "image" else 8 * x.shape[0] for x in spec.inputs]
    return _steps_kept(config, config.replay_capacity_frames, frames) * (sum(sizes) + 14)


def _steps_kept(config: Config, capacity: int | None, frames: float) -> float:
    return min(capacity or 0, config.total_environment_frames, frames) // config.num_action_repeats


def _capacity_as_typed(config: Config) -> str:
    return f"--{_CAPACITY}" if config.replay_capacity_frames else f"{_CAPACITY} in --method"


def _numbers(spec: SharedSpec) -> int:
    return sum(math.prod(each.shape) for each in spec.inputs)


def _size(num_bytes: float) -> str:
    return str(tqdm.format_sizeof(num_bytes, "B"))
