"""What earlier formats stored, and how to read it today. No other module knows their settings.

format 1   The flags --replay_ratio, --ewc_cost and their kind spelled the method. A checkpoint
           named its tensors by their position.
format 2   --hidden_size shaped the mlp alone, so a run on images stored a width that it lacked.
           A method's own variables were never trained. IMPALA added a penalty to the sum of its
           other terms, where it now adds it to their mean. What else it did otherwise with tasks
           and torsos is kept by --former_rules. Some baselines were not yet their papers'
           algorithms; a run goes on with today's, from the state that it has.
format 3   Today's.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any

from scalable_agent_v2.environments.tasks import reward_scale_of
from scalable_agent_v2.settings.calls import Call
from scalable_agent_v2.settings.method_text import method_names, read_methods, write_methods
from scalable_agent_v2.structs import OPTIMIZER_OF, Items

Settings = dict[str, Any]

# Format 1's names for today's groups of a checkpoint. None marks a group that it did not save.
_FORMAT1_GROUPS = {
    "method/teacher": "teacher",
    "method/absent_cloning": "absence",
    "method/ewc": "ewc",
    "boundary": None,
}
# By format, the defaults that it had for some tasks, where today's differ. None is no value.
# A study uses them to recognise a stored run as that of a condition which leaves these flags out.
_OF_FORMAT2: dict[str, tuple[Any, ...]] = {
    "layer_norm": (False,),
    "filters_scale": (1.0,),
    "policy_average": (0.0,),
    "muon_step": (0.35,),
    "reward_clipping": ("abs_one",),
    "value_torso": ("separate",),
    "rescale_tasks": (False,),
    "former_rules": (True,),
}
_FORMER_COSTS = {"ewc": 0.1, "ewc_per_task": 1.0, "mas": 0.1, "l2": 1.0, "l2_init": 0.3}
_FORMER_COSTS["progress_and_compress"] = 10.0
_FORMER_SETTINGS: dict[str, Settings] = {  # The defaults of methods, where today's may differ.
    **{name: {"cost": cost} for name, cost in _FORMER_COSTS.items()},
    "ewc": {"cost": _FORMER_COSTS["ewc"], "decay": 0.9},
    "clonex": {"cost": 10.0},
    "modules": {"tau": 0.01},
    "shrink_and_perturb": {"weight_decay": 0, "noise": 0.3, "share": 0.3, "period": 100},
    "anchor": {"replay_ratio": 0.5, "value_cloning_cost": 0.005, "keeps_fresh": False},
}
_CHANGED_METHODS = {"l2", "ewc", "ewc_per_task", "mas", "agem", "packnet", "redo"}
_CHANGED_METHODS |= {"progress_and_compress", "clonex"}
# By group, the methods' variables that format 3 has added, and the one that it has renamed.
_ADDED = {f"method/{x}": ["observed"] for x in ("ewc", "ewc_per_task", "progress_and_compress")}
_ADDED["method/mas"] = ["observed", "batch_rows"]
_FORMER_NAMES = {("method/l2", "phases"): "has_anchors"}
FORMER_DEFAULTS: dict[int, dict[str, tuple[Any, ...]]] = {
    2: _OF_FORMAT2,
    1: _OF_FORMAT2
    | {
        "optimizer": ("adam",),
        "muon_step": (None, 0.35),
        "muon_weight_decay": (None,),
        "muon_matrices": (None, "wide"),
        "relative_losses": (False,),
        "boredom_noise": (0.0,),
        "discounting": (0.97,),
        "entropy_cost": (0.0, 0.001, 0.01),
        "learning_rate": (0.001,),
        "learning_rate_schedule": ("linear",),
        "batch_size": (16,),
        "unroll_length": (16,),
        "hidden_size": (64,),
        "normalize_observations": (False,),
        "log_std_rate": (1.0,),
    },
}
_OF_CLEAR = ("replay_ratio", "replay_capacity_frames", "policy_cloning_cost", "value_cloning_cost")
_OF_ANCHOR = (*_OF_CLEAR, "teacher_tau", "absent_cloning_cost")
_METHOD_FLAGS = (*_OF_ANCHOR, "ewc_cost", "ewc_decay")
_NAMING_TASKS = ("tasks", "evaluation_tasks", "task_names")
_WIDTHS_OF_FORMAT2 = {"small": 128, "shallow": 256, "nature": 512, "deep": 256}


def stored_group(group: str, version: int) -> str | None:
    """Returns the name that a checkpoint of that format has for a group, if it can have it."""
    if version < 3 and group.startswith(OPTIMIZER_OF):
        return None
    return _FORMAT1_GROUPS.get(group, group) if version == 1 else group


def as_stored(items: Items, version: int) -> Items:
    """Names the variables as a checkpoint of that format does. Those that it lacks start anew."""
    if version > 2:
        return items
    stored = {}
    for group, own in items.items():
        added = [*_ADDED.get(group, ()), *(name for name in own if "laterals" in name.split("/"))]
        kept = {name: x for name, x in own.items() if name not in added}
        names = [_FORMER_NAMES.get((group, name), name) for name in kept]
        if group == "method/clonex":  # It had one copy of the network, for all old tasks.
            kept = {k: x for k, x in own.items() if re.match(r"teachers/0/|task|has_", k)}
            names = [x.replace("teachers/0/", "old/").replace("_teacher", "_head") for x in kept]
        names = list(map(str, range(len(kept)))) if version == 1 else names
        if former_group := stored_group(group, version):
            stored[former_group] = dict(zip(names, kept.values(), strict=True))
    return stored


def convert_loaded_state(items: Items, version: int) -> None:
    """Keeps the phases that a method has seen as firmly held as they were.

    `l2` and EWC had a factor of ½. EWC and MAS scaled a phase's sums to a mean of 1, where they now
    divide them by the number `observed`.
    """
    for group, own in items.items() if version <= 2 else ():
        share = 0.5 if group in ("method/l2", "method/ewc", "method/ewc_per_task") else 1.0
        for name in (x for x in own if share < 1 and x.startswith(("importances/", "phases"))):
            own[name].assign(share * own[name])
        for name in (x for x in own if group == "method/clonex" and x.startswith("teachers/")):
            own[name].assign(own[re.sub(r"\d+", "0", name, count=1)])
        if group in _ADDED:
            sums = [x.numpy() for name, x in own.items() if name.partition("/")[0].endswith("sums")]
            own["observed"].assign(sum(x.sum() for x in sums) / sum(x.size for x in sums) / share)


def is_obsolete(tensor: str, version: int) -> bool:
    """PackNet kept copies for use within one update, and ClonEx tried the heads in its updates."""
    former = r"method/(packnet/(before/|task)|clonex/(updates|rewards))"
    return version == 2 and bool(re.match(former, tensor))


def saves_before_last_evaluation(version: int) -> bool:
    return version > 1


def upgraded_config(document: Settings) -> Settings:
    """Returns a config.json of any format with today's settings. The run stays what it was."""
    if document["format"] == 1:
        document = _from_format1(document)
    if document["format"] <= 2:
        kinds = {each["kind"] for each in document["spec"].get("inputs", ())}
        text = document.get("method") or "none"
        document = from_format2(document, kinds)
        if _CHANGED_METHODS & {call.name for call in read_methods(text)}:
            document["former_method"] = text  # For reports.
    return document


def upgraded_spec(document: Settings) -> Settings:
    """Returns the spec in a config.json of any format."""
    spec: Settings = document["spec"]
    if document["format"] > 2:
        return spec
    tasks = {
        name: own | {"reward_scale": reward_scale_of(own.get("definition") or name)}
        for name, own in spec["tasks"].items()
    }
    return spec | {"tasks": tasks, "wraps_actions": True}


def from_format2(settings: Settings, input_kinds: Collection[str]) -> Settings:
    """Gives the network the shape that it really had. `input_kinds` are those of its inputs."""
    agent, torso, width = settings["agent"], settings["torso"], settings["hidden_size"]
    if agent == "impala":  # Its config.json repeated the method's settings as flags.
        settings = {name: x for name, x in settings.items() if name not in _METHOD_FLAGS}
        names = [torso, *(call.name for call in read_methods(settings["method"]))]
        if any(":" in name or name in _FORMER_COSTS for name in names):  # It may have a penalty.
            settings["penalty_scale"] = 1 / (settings["batch_size"] * settings["unroll_length"])
    shape: Settings = {"hidden_size": None}
    if torso == "mlp":
        shape = {"hidden_size": width, "hidden_layers": 2, "layer_norm": False}
    elif torso in _WIDTHS_OF_FORMAT2:
        shape = {"hidden_size": _WIDTHS_OF_FORMAT2[torso], "hidden_layers": 1}
        shape |= {"filters_scale": 1.0, "layer_norm": False}
    played = "greedy" if agent in ("dqn", "td3") else "sample"
    has_image, has_text = "image" in input_kinds, "text" in input_kinds
    has_vector = "vector" in input_kinds or "categorical" in input_kinds
    if (has_image and has_vector) or (agent == "td3" and (has_image or has_text)):
        shape |= {"vector_hidden_size": width, "layer_norm": False}
    rules: Settings = {"former_rules": True, "rescale_tasks": False}
    tasks = [x for name in _NAMING_TASKS for x in settings.get(name) or ()]
    if any(_drifts(task) for task in (*tasks, settings.get("probe_task") or "")):
        rules["drift_frames"] = settings["total_environment_frames"]
    if settings.get("method"):
        rules["method"] = write_methods(
            map(_with_todays_settings, read_methods(settings["method"]))
        )
    return settings | shape | rules | {"policy_average": 0.0, "evaluation_policy": played}


def _with_todays_settings(call: Call) -> Call:
    """Replayed rows all took fresh ones' places. `shrink_and_perturb` added what it took away."""
    name, settings = call
    if name == "anchor":
        return Call(name, {**settings, "keeps_fresh": False})
    if name in ("agem", "clonex"):
        added = {"past_batch_size": 32} | ({"exploration_share": 0.01} if name == "clonex" else {})
        return Call(name, {**settings, "replay_ratio": 0.0, **added})
    if name == "shrink_and_perturb":
        return Call(name, {"weight_decay": 0.0, "noise": settings["share"], **settings})
    return call


def _drifts(task: str) -> bool:
    return bool(re.search(r"=[-+.\de]+\.\.[-+.\de]+[,)]", task))


def _from_format1(document: Settings) -> Settings:
    """It left out the settings that came later. They get the values at which they do nothing."""
    agent, spec, off = document["agent"], document["spec"], Settings()
    if agent == "impala":
        off |= {"relative_losses": False, "boredom_noise": 0.0}
    if any(x["kind"] == "vector" and x["dtype"] == "float32" for x in spec.get("inputs", ())):
        off["normalize_observations"] = False
    if agent in ("impala", "a2c") and spec.get("actions", {}).get("kind") == "continuous":
        off["log_std_rate"] = 1.0
    if document["optimizer"] == "muon":
        off |= {"muon_step": 0.35, "muon_weight_decay": 0.025, "muon_matrices": "wide"}
    told = "boundaries" if document.get("ewc_cost") else "nothing"
    return off | document | {"method": _method_of_format1(document), "told": told}


def _method_of_format1(flags: Mapping[str, Any]) -> str:
    def call(name: str, *own: str) -> Call:
        values = {x.removeprefix(f"{name}_"): flags[x] for x in own if flags.get(x) is not None}
        return Call(name, values)

    calls = []
    if flags.get("replay_ratio"):
        parts = {"teacher": "teacher_tau", "absent_cloning": "absent_cloning_cost"}
        added = [call(name, flag) for name, flag in parts.items() if flags.get(flag)]
        is_anchor = len(added) == len(parts)
        calls = [call("anchor", *_OF_ANCHOR)] if is_anchor else [call("clear", *_OF_CLEAR), *added]
    if flags.get("ewc_cost"):
        calls.append(call("ewc", "ewc_cost", "ewc_decay"))
    return write_methods(calls)


def is_same_but_for_defaults(stored: str, today: str, given: str | None) -> bool:
    """Whether the --method that was `given`, and is `today` in full, was once `stored`."""
    typed = {(name, key) for name, settings in read_methods(given or "none") for key in settings}

    def is_same(then: Call, now: Call) -> bool:
        former = _FORMER_SETTINGS.get(then.name, {}).items()
        of_default = {key for key, x in former if then.arguments.get(key) == x}
        free = {key for key in of_default if (then.name, key) not in typed}
        keys = (then.arguments.keys() | now.arguments.keys()) - free
        return all(then.arguments.get(key) == now.arguments.get(key) for key in keys)

    then, now = read_methods(stored), read_methods(today)
    return method_names(stored) == method_names(today) and all(map(is_same, then, now))


def upgraded_manifest(manifest: Settings) -> Settings:
    """Returns a study.json of any format with today's `identities` and `earlier_runs`.

    The flags of an earlier format's conditions may have had to be rewritten, so their runs cannot
    be found by a hash of those flags. `earlier_runs` lists them, to be found by their settings.
    """
    if (version := manifest["format"]) >= 3:
        return manifest
    identities = {key: own | {"format": 2} for key, own in manifest.get("identities", {}).items()}
    conditions: dict[str, list[str]] = {own["digest"]: [] for own in identities.values()}
    conditions |= {digest: [] for digest in manifest.get("format1_digests", ())}
    for run in manifest["runs"]:
        conditions.setdefault(run["folder"].rpartition("-")[2], []).append(run["condition"])
    of_format1 = manifest.get("format1_digests", ())
    earlier = [
        {"digest": digest, "conditions": names, "format": 1 if digest in of_format1 else version}
        for digest, names in conditions.items()
    ]
    return manifest | {"identities": identities, "earlier_runs": earlier}
