"""The settings of a run that goes on from another run's saved point."""

from pathlib import Path

from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.plan import Origin
from scalable_agent_v2.resolve.conflicts import NETWORK_SETTINGS
from scalable_agent_v2.resolve.names import has_shifted_tasks
from scalable_agent_v2.resolve.resuming import differences
from scalable_agent_v2.settings.config import CLUSTER, FIELDS, GENERATIVE, TASKS, Config
from scalable_agent_v2.settings.method_text import setting_in
from scalable_agent_v2.storage import points
from scalable_agent_v2.storage.folder import RunFolder

_NOT_INHERITED = ("logdir", "init_from", "branch_from", "checkpoint")
_OF_OPTIMIZERS = ("epsilon", "decay", "momentum", "muon_step", "muon_weight_decay", "muon_matrices")
_SHAPE_UNROLLS = ("batch_size", "unroll_length")
_SHAPE_TRANSITIONS = """
    replay replay_capacity_frames priority_exponent n_step discounting reward_scale reward_clipping
"""


def parent_of(config: Config) -> RunFolder:
    if not (parent := RunFolder(Path(config.branch_from))).has_run():
        raise ConfigError(f"--branch_from={parent.path} holds no run. Give a run's folder.")
    return parent


def inherit(given: Config) -> tuple[Config, points.SavedPoint]:
    """Settings that are left out are the parent's."""
    parent = parent_of(given)
    theirs, point = parent.read_config(), points.find(parent, given.checkpoint)
    if given.init_from:
        raise ConfigError("--branch_from brings the weights already; leave --init_from out.")
    if point.replay is None:
        raise ConfigError(
            f"{parent.path} kept only its policy at frame {point.frames:,}. To branch from there, "
            "train it with --keep=state. --init_from starts a new run from those weights alone."
        )
    if point.replay == parent.path and parent.is_in_use():
        raise ConfigError(f"{parent.path} is being trained. Stop it, or name a kept --checkpoint.")
    fixed = [*NETWORK_SETTINGS.split(), *_of_group(TASKS), *_of_group(GENERATIVE)]
    fixed.append("evaluation_policy")  # The branch's log begins with its parent's evaluations.
    fixed += ["seed"] * has_shifted_tasks(theirs)
    fixed += ["num_modules"] * bool(theirs.num_modules)
    fixed += ["muon_matrices"] * (theirs.optimizer == "muon")
    _refuse_changes(given, theirs, [*fixed, *_SHAPE_TRANSITIONS.split() * bool(theirs.replay)])
    dropped = [*_NOT_INHERITED, *_of_group(CLUSTER)]
    if given.optimizer not in (None, theirs.optimizer):
        dropped += _OF_OPTIMIZERS
    if given.method:
        dropped.append("penalty_scale")  # It belongs with the parent's costs.
    config = given.with_defaults({k: x for k, x in theirs.given().items() if k not in dropped})
    if config.total_environment_frames <= point.frames:
        raise ConfigError(
            f"A branch from frame {point.frames:,} has nothing left to train on. "
            "Raise --total_environment_frames, or name an earlier --checkpoint."
        )
    return config.changed(torso=theirs.torso, task_names=theirs.task_names), point


def origin_of(config: Config, branched_at: int) -> Origin | None:
    """Returns where a run without a checkpoint takes its first state from."""
    if not (source := config.init_from or config.branch_from):
        return None
    theirs = (folder := RunFolder(Path(source))).read_config()
    if not config.branch_from:
        return Origin(folder, config.checkpoint)
    return Origin(
        folder, str(branched_at), True, config.optimizer == theirs.optimizer, takes_replay(config)
    )


def takes_replay(config: Config) -> bool:
    """Whether both runs have a method with a replay."""
    methods = config.method, parent_of(config).read_config().method
    return all(map(has_reservoir, methods))


def has_reservoir(method: str) -> bool:
    return bool(setting_in(method, "replay_capacity_frames"))


def refuse_other_unrolls(config: Config) -> None:
    if takes_replay(config):
        _refuse_changes(config, parent_of(config).read_config(), list(_SHAPE_UNROLLS))


def _refuse_changes(ours: Config, theirs: Config, names: list[str]) -> None:
    if clashes := differences(ours.changed(**dict.fromkeys(FIELDS.keys() - {*names})), theirs):
        raise ConfigError(
            f"A branch keeps the tasks, the network, the evaluation's policy and the replay's "
            f"layout: {'; '.join(clashes)}. "
            "Leave these flags out, or start from the weights alone with --init_from."
        )


def _of_group(group: str) -> list[str]:
    return [name for name, field in FIELDS.items() if field.metadata["group"] == group]
