"""Holds the settings that are given against those of a stored run."""

import dataclasses

from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.resolve import methods
from scalable_agent_v2.settings.config import CLUSTER, FIELDS, Config, as_typed
from scalable_agent_v2.settings.method_text import read_methods
from scalable_agent_v2.storage.folder import RunFolder


def continue_run(given: Config, stored: Config, folder: RunFolder) -> Config:
    if clashes := differences(given, stored):
        raise ConfigError(
            f"{folder.path} holds a run with other settings: {'; '.join(clashes)}. "
            "Leave these flags out to go on with it, or choose another --logdir."
        )
    # The folder may have been moved, or the job's hosts changed.
    before = {
        name: value
        for name, value in stored.given().items()
        if name != "logdir" and FIELDS[name].metadata["group"] != CLUSTER
    }
    settled = {name: getattr(stored, name) for name in ("torso", "task_names", "method")}
    return dataclasses.replace(given.with_defaults(before), **settled)


def refuse_rewriting(config: Config, stored: Config, folder: RunFolder) -> None:
    """Training starts from the newest checkpoint, and drops whatever was logged beyond it."""
    saved, total = max(folder.saved_frames(), default=0), config.total_environment_frames
    if saved < (summarized := folder.results_frame()):
        raise ConfigError(
            f"{folder.path} has results up to frame {summarized:,}, but their checkpoint is gone, "
            "so training would replace them. They can still be read with --mode=report. "
            "To train again, choose another --logdir."
        )
    if folder.is_finished() and folder.last_frame() < summarized < total:
        raise ConfigError(
            f"{folder.metrics} is gone or cut short, so a longer run would lose its measures. "
            "Restore it, or go on in another folder with --branch_from."
        )
    if total < min(saved, stored.total_environment_frames):
        raise ConfigError(
            f"--total_environment_frames={total} is below the {saved:,} frames that {folder.path} "
            "has trained on. Leave the flag out, or choose another --logdir."
        )


def differences(given: Config, stored: Config) -> list[str]:
    """Returns a phrase for each given setting of learning that the stored run does not have."""
    before, wanted = stored.given(), given.learning_settings()
    if given.definitions.items() <= stored.definitions.items():
        wanted.pop("task_names", None)
    if wanted.get("torso") == "auto":
        del wanted["torso"]
    if given.method and _has_method(given, stored):
        del wanted["method"]
    return [
        f"--{name}={as_typed(value)} (the run has {as_typed(before.get(name, 'none'))})"
        for name, value in wanted.items()
        if value != before.get(name)
    ]


def _has_method(given: Config, stored: Config) -> bool:
    """Settings that are left out count as the run's. It imports a class only if texts differ."""
    wanted, before = read_methods(given.method), read_methods(stored.method)
    if [call.name for call in wanted] == [call.name for call in before] and all(
        value == theirs.arguments.get(key)
        for ours, theirs in zip(wanted, before, strict=True)
        for key, value in ours.arguments.items()
    ):
        return True
    choices, settings = methods.choose(given.method, given.method_classes), dict(before)
    for choice in choices:
        typed = {key.lower() for key, x in choice.settings.items() if x is not None}
        known = settings.get(choice.name, {}).items()
        choice.settings.update({key: x for key, x in known if key.lower() not in typed})
    return methods.instantiate(choices, None)[0] == stored.method
