"""Finds a saved run, and loads its network."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.report.collect import collect
from scalable_agent_v2.resolve.conflicts import refuse_other_agents_flags
from scalable_agent_v2.resolve.experiment import start_tensorflow, stored_policy
from scalable_agent_v2.resolve.identity import default_logdir
from scalable_agent_v2.resolve.names import tidy_names
from scalable_agent_v2.resolve.resuming import differences
from scalable_agent_v2.settings.config import SHAPE_RESULTS, Config
from scalable_agent_v2.storage import points
from scalable_agent_v2.storage.folder import MANIFEST, RunFolder
from scalable_agent_v2.structs import Policy

if TYPE_CHECKING:
    from scalable_agent_v2.networks import PolicyNetwork

_MAX_RUNS_LISTED = 20


class Playing(NamedTuple):
    """Which of a stored run's policies is played, and how. None is the newest, and as it did."""

    checkpoint: str | None = None
    evaluation_policy: str | None = None


class Loaded(NamedTuple):
    policy: Policy  # What plays.
    frames: int
    network: "PolicyNetwork"  # It holds the variables.


_AS_IT_IS = Playing()


def open_run(given: Config) -> tuple[Config, Playing]:
    """Returns the settings that describe the run, with its folder, and how to play it now.

    Beside --branch_from or --init_from, --checkpoint says where the run began.
    """
    checkpoint = None if given.branch_from or given.init_from else given.checkpoint
    given = given.changed(checkpoint=None) if checkpoint else given
    of_the_run = given.changed(logdir=str(_find_run(given).path), evaluation_policy=None)
    return of_the_run, Playing(checkpoint, given.evaluation_policy)


def _find_run(given: Config) -> RunFolder:
    """Returns `logdir`, or else the one run under runs/ that has the given settings."""
    if given.logdir:
        if Path(given.logdir, MANIFEST).is_file():
            raise ConfigError(
                f"{given.logdir} is a study. Name one of its runs.{_runs_of(given.logdir)}"
            )
        (folder := RunFolder(Path(given.logdir))).read_document()
        return folder
    given = tidy_names(given)
    of_training = given.changed(**dict.fromkeys(SHAPE_RESULTS))  # These may be meant for the test.
    for named in (x for y in (given, of_training) for x in (y, y.changed(evaluation_policy=None))):
        if (folder := RunFolder(Path(default_logdir(named)))).has_run():
            return folder
    given = given.changed(evaluation_policy=None)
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
        for run in [x for x in collect(Path(study)).runs if not x.is_stored][:_MAX_RUNS_LISTED]
    )


def load_network(
    folder: RunFolder, playing: Playing = _AS_IT_IS, config: Config | None = None
) -> Loaded:
    """The run may still be going."""
    config = config or dataclasses.replace(folder.read_config(), precision="float32")
    # What is wrong is refused before the wait for TensorFlow.
    points.find(folder, playing.checkpoint)
    evaluation_policy = playing.evaluation_policy or config.evaluation_policy
    refuse_other_agents_flags(Config(evaluation_policy=evaluation_policy), config.agent)
    start_tensorflow(config)
    from scalable_agent_v2.storage import checkpoints  # It loads TensorFlow, which starts quietly.

    network = stored_policy(config, folder)
    variables = network.named_variables
    moment = checkpoints.restore_policy(folder, variables, playing.checkpoint, as_played=True)
    return Loaded(network.for_playing(evaluation_policy), moment.frames, network)
