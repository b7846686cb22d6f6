"""Finds a saved run, and loads its network."""

import dataclasses
from pathlib import Path

from scalable_agent_v2 import agents
from scalable_agent_v2.backend import startup
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.report.collect import MANIFEST, collect
from scalable_agent_v2.resolve.names import default_logdir, tidy_names
from scalable_agent_v2.resolve.resuming import differences
from scalable_agent_v2.settings.config import Config
from scalable_agent_v2.storage import points
from scalable_agent_v2.storage.folder import RunFolder
from scalable_agent_v2.structs import Policy

_MAX_RUNS_LISTED = 20


def find_run(given: Config) -> RunFolder:
    """Returns `logdir`, or else the one run under runs/ that has the given settings."""
    if given.logdir:
        if Path(given.logdir, MANIFEST).is_file():
            raise ConfigError(
                f"{given.logdir} is a study. Name one of its runs.{_runs_of(given.logdir)}"
            )
        (folder := RunFolder(Path(given.logdir))).read_document()
        return folder
    given = tidy_names(given)
    if (folder := RunFolder(Path(default_logdir(given)))).has_run():
        return folder
    folders = [RunFolder(path.parent) for path in sorted(Path("runs").glob("*/config.json"))]
    matches = [each for each in folders if not differences(given, each.read_config())]
    if len(matches) != 1:
        names = "".join(f"\n  --logdir={each.path}" for each in matches[:_MAX_RUNS_LISTED])
        raise ConfigError(
            f"{len(matches)} runs under runs/ have these settings. Name one with --logdir.{names}"
        )
    return matches[0]


def _runs_of(study: str) -> str:
    return "".join(
        f"\n  --logdir={run.folder.path}  # {run.condition}, seed {run.config.seed}"
        for run in collect(Path(study)).runs[:_MAX_RUNS_LISTED]
    )


def without_checkpoint(given: Config) -> tuple[Config, str | None]:
    """Beside --branch_from or --init_from it says where the run began, and not what to load."""
    if given.branch_from or given.init_from:
        return given, None
    return given.changed(checkpoint=None), given.checkpoint


def load_network(
    folder: RunFolder, checkpoint: str | None = None, config: Config | None = None
) -> tuple[Policy, int]:
    """Returns a policy, by default the newest, and its frame. The run may still be going."""
    points.find(folder, checkpoint)  # A wrong one is refused before the wait for TensorFlow.
    config = config or dataclasses.replace(folder.read_config(), precision="float32")
    startup.start_tensorflow_for(config)
    from scalable_agent_v2.networks import routing  # These load TensorFlow, which starts quietly.
    from scalable_agent_v2.storage import checkpoints

    policy = agents.module_of(config.agent).make_policy(config, folder.read_spec())
    frames = checkpoints.restore_policy(folder, policy, checkpoint).frames
    return routing.for_playing(policy), frames
