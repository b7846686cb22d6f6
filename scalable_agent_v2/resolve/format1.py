"""Finds the folders that format 1's release would have chosen. Their names hash its flags."""

from collections.abc import Iterator
from typing import Any

from scalable_agent_v2.resolve import defaults, methods
from scalable_agent_v2.resolve.names import suite_of
from scalable_agent_v2.settings.config import Config
from scalable_agent_v2.settings.method_text import (
    SPELLED_BY_FLAGS,
    flags_of,
    method_names,
    read_methods,
)
from scalable_agent_v2.storage.folder import ADDED_SINCE_FORMAT1, MUON_OF_FORMAT1

# The settings that named a study's run.
_NAMES = """
    level_name tasks frames_per_task total_environment_frames probe_task probe_after_phases
    evaluation_tasks num_action_repeats width height agent torso core activation pixel_mean
    pixel_std hidden_size value_torso head_scale init_from batch_size unroll_length discounting
    entropy_cost baseline_cost reward_scale reward_clipping optimizer learning_rate
    learning_rate_schedule decay momentum epsilon max_gradient_norm actor_update_period
    target_update_period target_tau replay_ratio replay_capacity_frames policy_cloning_cost
    value_cloning_cost teacher_tau absent_cloning_cost relative_losses boredom_noise ewc_cost
    ewc_decay replay priority_exponent importance_exponent n_step updates_per_step warmup_frames
    exploration_frames final_epsilon exploration exploration_std target_noise_std policy_delay
    gan_data best_episode goal best_episode_returns evaluations_per_phase evaluation_episodes
    test_num_episodes max_episode_frames num_actors environments_per_actor deterministic precision
"""
_CAME_LATER = "epochs info_keys task_names branch_from checkpoint keep task_aware"
_UNSET_IF_OFF = ("absent_cloning_cost", "relative_losses", "boredom_noise")
_ANCHOR_LEARNER = {
    "discounting": 0.97,
    "relative_losses": True,
    "boredom_noise": 2.0,
    "optimizer": "muon",
    "entropy_cost": 0.003,
}
_CONTINUOUS_LEARNER = {
    "hidden_size": 64,
    "batch_size": 16,
    "unroll_length": 16,
    "learning_rate": 0.001,
    "entropy_cost": 0.0,
}
_FLAG_FILES: dict[str, dict[str, Any]] = {  # What stood where --method stands now.
    "anchor": {"teacher_tau": 0.005, "policy_cloning_cost": 0, "absent_cloning_cost": 1},
    "clear": {"replay_ratio": 0.5, "teacher_tau": 0}
    | {"policy_cloning_cost": 0.01, "value_cloning_cost": 0.005},
}


def former_command_lines(given: Config) -> Iterator[Config]:
    """Yields what `given` was then, if its method may have come from a preset's flag file."""
    first = method_names(given.method).partition(",")[0] if given.method else ""
    is_preset = first == "anchor" or (first == "clear" and given.learner_preset == "plain")
    if is_preset and "(" not in given.method:
        yield given.changed(method=None, learner_preset=None).with_defaults(_FLAG_FILES[first])


def former_defaults(given: Config, resolved: Config) -> dict[str, Any]:
    """Returns the defaults that were different then. A change of a default adds its old value."""
    kind = suite_of(resolved) or ""
    former = {name: off for name, off in ADDED_SINCE_FORMAT1.items() if name in resolved.given()}
    known = given.changed(agent=resolved.agent, level_name=resolved.level_name)
    if given.method == "anchor" or methods.is_left_to_anchor(known, kind):
        former |= _ANCHOR_LEARNER
    elif plain := defaults.plain_learner(resolved.agent, kind):
        is_list = resolved.level_name in ("sequential", "simultaneous")
        former |= plain | ({} if is_list else {"learning_rate_schedule": "linear"})
    elif resolved.agent == "impala" and resolved.log_std_rate and not (kind or resolved.pixel_std):
        former |= _CONTINUOUS_LEARNER
    elif resolved.agent in ("impala", "a2c") and not (
        kind or resolved.pixel_std or resolved.log_std_rate
    ):
        former["entropy_cost"] = 0.001
    if resolved.num_modules and not given.method:
        anchor = given.changed(method="anchor", num_modules=None).with_defaults(resolved.given())
        former |= {"method": methods.with_methods(anchor, kind)[0].method, "num_modules": None}
    if former.get("optimizer", "muon") != "muon" and not given.optimizer:
        former |= dict.fromkeys([*MUON_OF_FORMAT1, "muon_matrices"])
    elif resolved.muon_matrices:
        former["muon_matrices"] = "wide"
    return {name: value for name, value in former.items() if name not in given.given()}


def could_have_run(settings: dict[str, Any]) -> bool:
    """Whether these settings use nothing that came later and shapes a result."""
    former = ADDED_SINCE_FORMAT1 | MUON_OF_FORMAT1 | {"muon_matrices": "wide"}
    is_off = all(settings.get(name) in (None, off) for name, off in former.items())
    is_spelled = all(call.name in SPELLED_BY_FLAGS for call in read_methods(settings["method"]))
    has_ewc_flags = settings["agent"] == "impala" or settings["method"] == "none"
    return is_off and is_spelled and has_ewc_flags and not {*_CAME_LATER.split()} & {*settings}


def hashed_settings(settings: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Returns today's `settings` in the form that was hashed then."""
    if settings["agent"] == "impala":
        typed = {k: v for k, v in given.items() if k.endswith(("cloning_cost", "teacher_tau"))}
        typed |= {k: given[k] for k in given.keys() & {"replay_capacity_frames"}}
        settings = typed | settings | flags_of(settings["method"])
    unset = {name for name in _UNSET_IF_OFF if not settings.get(name) and name not in given}
    return {name: settings[name] for name in settings.keys() & {*_NAMES.split()} - unset}
