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
_CAPACITY = "replay_capacity_frames"  # A flag for DQN and TD3, and a method's setting for IMPALA.
_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


def usable_memory() -> float:
    """The least of the machine's memory, a container's limit and `ulimit -v`."""
    limits = [psutil.virtual_memory().total, resource.getrlimit(resource.RLIMIT_AS)[0]]
    if _CGROUP_LIMIT.exists() and (text := _CGROUP_LIMIT.read_text().strip()).isdecimal():
        limits.append(int(text))
    return float(min(limit for limit in limits if limit > 0))


def runs_at_once(cores: int) -> int:
    return max(1, min(cores, int(usable_memory() // _BYTES_OF_A_RUN)))


def evaluators(num_tasks: int) -> int:
    """Each task has one of these workers. With a few, short tasks need not wait for a long one."""
    return min(num_tasks, max(startup.usable_cores(), 3), 8)


def worker_bytes(config: Config, num_tasks: int) -> float:
    """All workers together may keep environments in a quarter of the memory."""
    return usable_memory() / 4 / (_local_actors(config) + evaluators(num_tasks))


def likely_replay_bytes(config: Config, spec: SharedSpec, frames: float = math.inf) -> float:
    return least_replay_bytes(config, spec, frames) * (3 if config.agent == "impala" else 1)


def least_replay_bytes(config: Config, spec: SharedSpec, frames: float = math.inf) -> float:
    """On disk for IMPALA, where even the plainest frames compress no further; else in memory."""
    steps = min(_capacity_frames(config), config.total_environment_frames, frames)
    steps //= config.num_action_repeats
    if config.agent == "impala":
        return steps * (20 + _numbers(spec) / 500)
    sizes = [x.shape[0] * x.shape[1] if x.kind == "image" else 8 * x.shape[0] for x in spec.inputs]
    return steps * (sum(sizes) + 14)


def refuse_too_large(
    config: Config, spec: SharedSpec, tasks: Mapping[str, Task], folder: Path, *, is_new: bool
) -> None:
    if config.frames_per_task and (
        config.total_environment_frames > MAX_PHASES * np.mean(config.frames_per_task)
    ):
        raise ConfigError(f"The run has over {MAX_PHASES:,} phases; raise --frames_per_task.")
    actors = _local_actors(config)
    length = config.unroll_length + 1
    environments = actors * config.environments_per_actor
    learned = (config.batch_size or environments) * (2 if config.replay else length)
    # Copies in flight, and the learner's float activations.
    batches = _numbers(spec) * 3 * environments * length + actors * _BYTES_OF_A_WORKER
    batches += learned * (12 * _numbers(spec) + 16 * (config.hidden_size or 0))
    # Each step holds a policy, and the losses make several more of that size.
    batches += (
        4
        * (sum(spec.actions.counts) or spec.actions.size)
        * (3 * environments * length + 8 * learned)
    )
    if (network := _BYTES_OF_A_WEIGHT * _least_weights(config, spec)) > usable_memory():
        raise ConfigError(
            f"The network needs at least {_size(network)} of memory, and there is "
            f"{_size(usable_memory())}. Lower --hidden_size, --hidden_layers or --filters_scale."
        )
    if not config.has_actor_hosts:
        batches += environments * max(tasks[name].engine.bytes_each for name in config.tasks)
    # Every slot has an entry in memory, however short the run.
    slots = _capacity_frames(config) // config.num_action_repeats
    if config.agent == "impala":
        replay = 18 * slots / config.unroll_length
    else:  # A checkpoint makes a copy.
        replay = max(
            2 * least_replay_bytes(config, spec),
            slots * (30 + 16 * sum(x.shape[-1] for x in spec.inputs)),
        )
    if batches + replay > usable_memory():
        flags = "--batch_size, --unroll_length, --num_actors or --environments_per_actor"
        raise ConfigError(
            f"Environments and batches need at least {_size(batches)} of memory and the replay "
            f"{_size(replay)}, and there is {_size(usable_memory())}. "
            f"Lower {_capacity_as_typed(config) if replay > batches else flags}."
        )
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    disk, free = least_replay_bytes(config, spec), shutil.disk_usage(existing).free
    if is_new and disk > free:
        raise ConfigError(
            f"The replay needs at least {_size(disk)} of disk, and {_size(free)} is free. "
            f"Lower {_capacity_as_typed(config)}."
        )


def _least_weights(config: Config, spec: SharedSpec) -> float:
    """Counts a built-in torso's dense layers, and takes the fewest features that they can read."""
    pixels = sum(x.shape[0] * x.shape[1] for x in spec.inputs if x.kind == "image")
    features = pixels * (config.filters_scale or 1) * (8 if config.torso == "small" else 1 / 32)
    width = config.hidden_size or 0
    return width * (features + width * ((config.hidden_layers or 1) - 1))


def _local_actors(config: Config) -> int:
    return 1 if config.has_actor_hosts else config.num_actors or 1


def _capacity_frames(config: Config) -> int:
    return config.replay_capacity_frames or setting_in(config.method, _CAPACITY) or 0


def _capacity_as_typed(config: Config) -> str:
    return f"--{_CAPACITY}" if config.replay_capacity_frames else f"{_CAPACITY} in --method"


def _numbers(spec: SharedSpec) -> int:
    return sum(math.prod(each.shape) for each in spec.inputs)


def _size(num_bytes: float) -> str:
    return str(tqdm.format_sizeof(num_bytes, "B"))
