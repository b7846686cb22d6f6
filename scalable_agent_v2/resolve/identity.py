"""What shapes a run's result beside its flags, and the folder that a run gets by default."""

import contextlib
import hashlib
import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.resolve import names
from scalable_agent_v2.resolve.fingerprints import fingerprint
from scalable_agent_v2.settings.config import SHAPE_RESULTS, Config
from scalable_agent_v2.settings.method_text import read_methods
from scalable_agent_v2.storage import points
from scalable_agent_v2.storage.folder import RunFolder

Sources = dict[str, str]  # A hash for each part of a run that the user made.
PARENT = "the parent's weights"
_NAMING_CODE = "level_name tasks task_names probe_task evaluation_tasks torso agent method"
_log = logging.getLogger(__name__)


def sources_of(config: Config) -> Sources:
    """Whatever cannot be found is left out. Planning the run explains why."""
    sources = {}
    if parent := config.init_from or config.branch_from:
        with contextlib.suppress(ConfigError, OSError):
            point = points.find(folder := RunFolder(Path(parent)), config.checkpoint)
            # A bundle's index holds a checksum of each tensor.
            sources[PARENT] = fingerprint((point.variables / "variables.index").read_bytes())
            theirs = folder.read_config().given() if config.branch_from else {}
            config = config.with_defaults({x: theirs.get(x) for x in _NAMING_CODE.split()})
    played = names.with_tasks(config)
    for name in (*names.trained_tasks(played), *names.evaluated_tasks(played)):
        with contextlib.suppress(ConfigError):
            task, typed = names.task_of(config, name), config.definitions.get(name, name)
            typed = typed.removeprefix(f"{task.family}/")
            if maker := task.factory or (typed if ":" in typed.partition("(")[0] else None):
                sources[f"task {name}"] = fingerprint(maker)
            elif task.registration:
                sources[f"task {name}"] = fingerprint(task.registration)
    for kind, typed in (("torso", config.torso), ("agent", config.agent)):
        if ":" in (typed or ""):
            sources[kind] = fingerprint(typed)
    for call in (x for x in read_methods(config.method or "none") if ":" in x.name):
        sources[f"method {call.name}"] = fingerprint(
            config.method_classes.get(call.name, call.name)
        )
    return sources


def default_logdir(given: Config) -> str:
    """The flags name it. If other code has been trained there, a hash of this code is added."""
    named = names.with_agent(names.with_tasks(given)).with_defaults({"seed": 1})
    shaping = given.learning_settings() | {
        x: given.given()[x] for x in SHAPE_RESULTS & {*given.given()}
    }
    others = digest({k: x for k, x in shaping.items() if k not in ("agent", "seed")}, 8)
    if given.branch_from:  # Its agent, its level and its seed may be the parent's.
        seed = "" if given.seed is None else f"{given.seed}-"
        plain = f"runs/{names.file_name(Path(given.branch_from).name)}-branch-{seed}{others}"
    else:
        agent, level = map(names.file_name, (named.agent, named.level_name))
        plain = f"runs/{agent}-{level}-{named.seed}-{others}"
    own = f"{plain}-{digest(sources := sources_of(given), 8)}"
    is_taken = changed_sources(sources, RunFolder(Path(plain)))
    return own if is_taken or RunFolder(Path(own)).has_run() else plain


def changed_sources(sources: Sources, folder: RunFolder) -> Sources:
    """Returns the stored run's hashes that differ from these."""
    stored: Sources = folder.read_document().get("sources", {}) if folder.has_run() else {}
    return {name: own for name, own in stored.items() if sources.get(name, own) != own}


def history(config: Config, folder: RunFolder, *, learns: bool) -> dict[str, Any]:
    """Returns what config.json says of the stored run's past, if that goes on."""
    document, frames = folder.read_document(), max(folder.saved_frames(), default=0)
    if not frames:
        return {"sources": sources_of(config)}
    # Its parent may have changed since, but the run no longer needs that.
    sources = sources_of(config.changed(init_from=None, branch_from=None))
    if changed := changed_sources(sources, folder):
        _log.warning(
            "Since %s was trained, the code or the arguments of these have changed: %s. Its "
            "weights and results are kept. For a run of today's alone, choose another --logdir.",
            *(folder.path, ", ".join(changed)),
        )
    stored = folder.read_config().given()
    flags = [x for x in sorted(SHAPE_RESULTS) if stored.get(x) not in (None, getattr(config, x))]
    edit = {"frames": frames, "sources": changed, "flags": flags}
    edits = document.get("edits", []) + [edit] * bool(learns and (changed or flags))
    facts = {"sources": document.get("sources", {}) | sources, "edits": edits}
    return facts | ({"former_method": text} if (text := folder.read_former_method()) else {})


def digest(facts: Mapping[str, Any], length: int) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:length]
