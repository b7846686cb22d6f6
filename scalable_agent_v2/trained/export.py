"""Export mode: writes a run's policy as a SavedModel."""

from pathlib import Path

from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.resolve.names import tidy_names
from scalable_agent_v2.resolve.resuming import continue_run
from scalable_agent_v2.settings.config import Config
from scalable_agent_v2.trained.loading import find_run, load_network, without_checkpoint


def export_run(given: Config, destination: str | None = None) -> Path:
    given, checkpoint = without_checkpoint(given)
    folder = find_run(given)
    continue_run(tidy_names(given), folder.read_config(), folder)  # Refuses other settings.
    path = Path(destination) if destination else folder.path / "export"
    if (
        path.exists()
        and not (path / "saved_model.pb").exists()
        and (path.is_file() or any(path.iterdir()))
    ):
        raise ConfigError(f"{path} holds other files. Give an empty folder as --export_path.")
    policy, _ = load_network(folder, checkpoint)
    from scalable_agent_v2.trained.saved_model import write_saved_model  # These load TensorFlow.
    from scalable_agent_v2.trained.task_modules import policies_by_task

    write_saved_model(policies_by_task(policy, folder), folder.read_spec(), path)
    return path
