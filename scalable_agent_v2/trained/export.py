"""Export mode and `export_policy`: writes a run's policy as a SavedModel."""

import os
from collections.abc import Mapping
from pathlib import Path

from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.methods import PolicyExtension
from scalable_agent_v2.resolve.names import tidy_names
from scalable_agent_v2.resolve.plans import make_plan
from scalable_agent_v2.resolve.resuming import continue_run
from scalable_agent_v2.settings.config import Config
from scalable_agent_v2.storage.folder import RunFolder
from scalable_agent_v2.structs import Policy
from scalable_agent_v2.trained.loading import load_network, open_run


def export_policy(
    run: str | os.PathLike[str] | Config, destination: str | os.PathLike[str] | None = None
) -> Path:
    """Writes a run's policy to `destination`, by default the run's export/, and returns that.

    `run` is its folder, or a `Config` that names it. That may also hold a `checkpoint`, an
    `evaluation_policy`, and the functions that make its tasks, which a run with modules needs.
    """
    given, playing = open_run(run if isinstance(run, Config) else Config(logdir=os.fspath(run)))
    folder = RunFolder(Path(given.logdir))
    continue_run(tidy_names(given), folder.read_config(), folder)  # Refuses other settings.
    path = Path(destination).expanduser() if destination else folder.path / "export"
    if (
        path.exists()
        and not (path / "saved_model.pb").exists()
        and (path.is_file() or any(path.iterdir()))
    ):
        raise ConfigError(f"{path} holds other files. Give an empty folder as --export_path.")
    policy, frames, network = load_network(folder, playing)
    from scalable_agent_v2.acting.evaluation import first_observations  # These load TensorFlow.
    from scalable_agent_v2.trained.saved_model import write_saved_model

    spec = folder.read_spec()
    policies: Mapping[str, Policy] = dict.fromkeys(spec.tasks, policy)
    for extension in network.extensions.values():
        if type(extension).exported_policies is not PolicyExtension.exported_policies:
            observations = first_observations(make_plan(given, learns=False), frames)
            policies = {**policies, **(extension.exported_policies(observations) or {})}
    write_saved_model(policies, network.variables, spec, path)
    return path
