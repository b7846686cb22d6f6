"""Defaults for each kind of task. A setting that is given always wins."""

from typing import Any

from scalable_agent_v2.environments.spaces import SharedSpec
from scalable_agent_v2.environments.tasks import Task

COMMON: dict[str, Any] = {
    "agent": "impala",
    "seed": 1,
    "num_action_repeats": 1,
    "core": "none",
    "activation": "relu",
    "hidden_size": 64,
    "value_torso": "shared",
    "head_scale": 0.01,
    "discounting": 0.99,
    "baseline_cost": 0.5,
    "reward_scale": 1.0,
    "reward_clipping": "abs_one",
    "optimizer": "adam",
    "learning_rate_schedule": "linear",
    "max_gradient_norm": 40.0,
    "actor_update_period": 1,
    "target_update_period": 1,
    "target_tau": 1.0,
    "ewc_cost": 0.0,
    "deterministic": False,
    "precision": "auto",
    "checkpoint_seconds": 30.0,
    "environment_timeout_seconds": 120.0,
}
OPTIMIZERS: dict[str, dict[str, Any]] = {
    "adam": {"epsilon": 1e-7},
    "rmsprop": {"decay": 0.99, "momentum": 0.0, "epsilon": 0.1},
}
PAPER_CLONING = {"policy_cloning_cost": 0.01, "value_cloning_cost": 0.005}

# `total_environment_frames` is for one task alone; a list of tasks runs for two cycles.
# `environments` is the number that the actors share between them.
PRESETS: dict[str, dict[str, Any]] = {
    "minatar": {
        "frames_per_task": 800_000,
        "total_environment_frames": 2_000_000,
        "environments": 128,
        "batch_size": 32,
        "unroll_length": 10,
        "learning_rate": 0.002,
        "entropy_cost": 0.015,
        "policy_cloning_cost": 0.05,
        "max_episode_frames": 10_000,
    },
    "atari": {
        "frames_per_task": 10_000_000,
        "total_environment_frames": 25_000_000,
        "num_action_repeats": 4,
        "width": 84,
        "height": 84,
        "torso": "nature",
        "environments": 32,
        "batch_size": 16,
        "unroll_length": 10,
        "learning_rate": 0.0005,
        "entropy_cost": 0.01,
        "max_episode_frames": 108_000,
    },
    "doom": {
        "frames_per_task": 400_000,
        "total_environment_frames": 2_000_000,
        "num_action_repeats": 4,
        "width": 64,
        "height": 48,
        "torso": "shallow",
        "environments": 16,
        "batch_size": 8,
        "unroll_length": 10,
        "learning_rate": 0.001,
        "entropy_cost": 0.005,
        "max_episode_frames": 10_000,
    },
    "minigrid": {
        "frames_per_task": 300_000,
        "total_environment_frames": 1_000_000,
        "environments": 64,
        "batch_size": 32,
        "unroll_length": 10,
        "learning_rate": 0.002,
        "entropy_cost": 0.005,
        "max_episode_frames": 10_000,
    },
    "dmlab": {  # The original agent's.
        "frames_per_task": 100_000_000,
        "total_environment_frames": 1_000_000_000,
        "num_action_repeats": 4,
        "width": 96,
        "height": 72,
        "torso": "deep",
        "core": "lstm",
        "head_scale": 1.0,
        "num_actors": 4,
        "environments_per_actor": 1,
        "batch_size": 2,
        "unroll_length": 100,
        "optimizer": "rmsprop",
        "learning_rate": 0.00048,
        "entropy_cost": 0.00025,
        "max_gradient_norm": 0.0,
        "test_num_episodes": 10,
        "max_episode_frames": 108_000,
        "checkpoint_seconds": 600.0,
        "environment_timeout_seconds": 600.0,
    },
    "images": {
        "frames_per_task": 1_000_000,
        "total_environment_frames": 2_000_000,
        "environments": 32,
        "batch_size": 16,
        "unroll_length": 10,
        "learning_rate": 0.0005,
        "entropy_cost": 0.01,
        "max_episode_frames": 30_000,
    },
    "discrete": {
        "frames_per_task": 250_000,
        "total_environment_frames": 1_000_000,
        "environments": 64,
        "batch_size": 16,
        "unroll_length": 16,
        "learning_rate": 0.002,
        "entropy_cost": 0.001,
        "reward_scale": 0.1,
        "reward_clipping": "none",
        "max_episode_frames": 10_000,
    },
    "continuous": {
        "frames_per_task": 500_000,
        "total_environment_frames": 2_000_000,
        "environments": 64,
        "batch_size": 16,
        "unroll_length": 16,
        "learning_rate": 0.002,
        "discounting": 0.95,
        "entropy_cost": 0.0,
        "reward_scale": 0.1,
        "reward_clipping": "none",
        "max_episode_frames": 10_000,
    },
}

# Episodes in an ordinary evaluation and in the last one, by task or by family.
_EPISODES = {
    "minatar/freeway": (1, 10),  # Each takes 2,500 steps, and their returns differ little.
    "minatar/breakout": (32, 200),
    "minatar": (8, 100),
    "atari": (2, 16),
    "doom": (8, 32),
    "dmlab": (4, 10),
}


def default_episodes(task: Task, *, final: bool) -> int:
    of_family = _EPISODES.get(task.family, (16, 100))
    ordinary, last = _EPISODES.get(f"{task.family}/{task.level}", of_family)
    return last if final else ordinary


def preset_for_spaces(spec: SharedSpec) -> str:
    """Names the preset for tasks that belong to no one suite."""
    if any(each.kind == "image" for each in spec.inputs):
        return "images"
    return "continuous" if spec.actions.kind == "continuous" else "discrete"


def automatic_torso(spec: SharedSpec) -> str:
    sides = [min(each.shape[:2]) for each in spec.inputs if each.kind == "image"]
    if not sides:
        return "mlp"
    return "nature" if min(sides) >= 36 else "shallow" if min(sides) >= 20 else "small"
