"""Refuses settings that do not fit together, or that would do nothing."""

from collections.abc import Callable
from pathlib import Path

from scalable_agent_v2.agents import Agent
from scalable_agent_v2.cluster.layout import this_host
from scalable_agent_v2.environments.normalization import is_normalizable
from scalable_agent_v2.environments.spaces import SharedSpec
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.resolve import defaults
from scalable_agent_v2.resolve.agents import BUILT_IN, agent_class, agents_taking, takes
from scalable_agent_v2.settings.config import LISTS_OF_TASKS, Config, as_typed
from scalable_agent_v2.storage.folder import RunFolder

NETWORK_SETTINGS = """
    agent torso core activation hidden_size value_torso pixel_mean pixel_std
    hidden_layers filters_scale layer_norm vector_hidden_size normalize_observations log_std_rate
    task_aware leaky_slope bounded_first_layer
"""
_SMALLEST_IMAGE_SIDE = {"small": 3, "shallow": 20, "nature": 36, "deep": 1}


def refuse_other_agents_flags(given: Config, name: str) -> None:
    agent = agent_class(name)
    for flag in given.given():
        if not takes(agent, flag):
            others = ", ".join(agents_taking(flag))
            raise ConfigError(f"--agent={name} would ignore --{flag}. It is for {others}.")
    if given.evaluation_policy == "sample" and not agent.is_stochastic:
        raise ConfigError(f"--agent={name} has no distribution to sample. Its policy is greedy.")
    if given.core == "lstm" and not agent.can_have_lstm:
        able = _agents(lambda other: other.can_have_lstm)
        raise ConfigError(f"--agent={name} has no LSTM. --core=lstm is for {able}.")


def refuse_other_actions(name: str, spec: SharedSpec) -> None:
    if not (agent := agent_class(name)).can_play(spec):
        task, own = next(iter(spec.tasks.items()))
        raise ConfigError(
            f"--agent={name} needs actions that are {agent.actions}, but {task} has "
            f"{own.description}. Agents that can play it: {_agents(lambda x: x.can_play(spec))}."
        )


def refuse_unused(given: Config, config: Config, spec: SharedSpec, *, drifts: bool) -> None:
    """A flag that would do nothing usually means that the user expects something else."""
    has_second_torso = agent_class(config.agent).has_mlp_beside_torso(spec)
    needs = {
        "hidden_size hidden_layers layer_norm": (
            ":" not in config.torso or has_second_torso,
            "a built-in --torso",
        ),
        "filters_scale": (
            config.torso in _SMALLEST_IMAGE_SIDE or given.filters_scale == 1,
            "a built-in --torso for images",
        ),
        "leaky_slope": (config.activation == "leaky_relu", "--activation=leaky_relu"),
        "restart_each_phase": (config.level_name == "sequential", "--level_name=sequential"),
        "vector_hidden_size": (has_second_torso, "a task that shows both images and vectors"),
        "decay momentum": (config.optimizer == "rmsprop", "--optimizer=rmsprop"),
        "muon_step muon_weight_decay muon_matrices": (
            config.optimizer == "muon",
            "--optimizer=muon",
        ),
        "frames_per_task": (
            config.level_name in LISTS_OF_TASKS,
            "--level_name=sequential or simultaneous; for one task, --total_environment_frames",
        ),
        "drift_frames": (drifts, "a task with a setting that drifts, such as gravity=10..20"),
        "probe_task": (config.level_name == "sequential", "--level_name=sequential"),
        "num_modules": (config.num_modules, "--method=modules"),
        "probe_after_phases": (config.probe_task, "--probe_task"),
        "boredom_noise": (spec.actions.kind != "continuous", "a task with discrete actions"),
        "log_std_rate": (spec.actions.kind == "continuous", "a task with continuous actions"),
        "normalize_observations": (any(map(is_normalizable, spec.inputs)), "a vector of floats"),
        "width height pixel_mean pixel_std": (_image_sides(spec), "a task that shows images"),
        "priority_exponent importance_exponent": (
            config.replay in ("proportional", "rank"),
            "--replay=proportional or rank",
        ),
        "learner_address tls_key": (config.has_actor_hosts, "--job_name=learner --task=0"),
        "gan_data best_episode": (config.replay == "gan", "--replay=gan"),
        "checkpoint": (
            config.branch_from or config.init_from,
            "--branch_from or --init_from, or --mode=test or export",
        ),
        "goal": (config.best_episode == "goal", "--best_episode=goal"),
        "best_episode_returns": (config.best_episode == "return", "--best_episode=return"),
    }
    for names, (is_used, remedy) in needs.items():
        for name in names.split():
            if getattr(given, name) and not is_used:
                raise ConfigError(f"--{name} would have no effect. It needs {remedy}.")


def check_compatibility(config: Config, spec: SharedSpec) -> None:
    if min(_image_sides(spec), default=0) < (least := _SMALLEST_IMAGE_SIDE.get(config.torso, 0)):
        raise ConfigError(
            f"--torso={config.torso} needs images of at least {least} pixels a side, but the "
            f"network sees {[each.shape for each in spec.inputs]}. "
            "Use --torso=auto, or set --width and --height."
        )
    if config.environments_per_actor % (step := defaults.environments_for_minibatches(config)):
        raise ConfigError(
            f"--minibatches={config.minibatches} must divide a round of "
            f"{config.environments_per_actor} unrolls of {config.unroll_length} steps evenly. "
            f"Change it, or make --environments_per_actor a multiple of {step}."
        )
    if config.replay and config.replay_capacity_frames < config.num_action_repeats:
        raise ConfigError(
            f"--replay_capacity_frames={config.replay_capacity_frames} holds nothing; "
            f"give at least {config.num_action_repeats}."
        )
    if config.bounded_first_layer and config.torso != "mlp":
        raise ConfigError("--bounded_first_layer is for --torso=mlp. Leave one of the two out.")
    if config.restart_each_phase and min(config.frames_per_task) <= config.warmup_frames:
        raise ConfigError(
            f"A phase of {min(config.frames_per_task):,} frames would end within its warm-up, and "
            "learn nothing. Raise --frames_per_task, or lower --warmup_frames."
        )
    if trained := set(config.evaluation_tasks or ()) & {*config.tasks, config.probe_task}:
        raise ConfigError(f"{trained.pop()} is trained on; take it out of --evaluation_tasks.")
    if config.replay in ("gan", "generative"):
        _check_generative_replay(config, spec)


def refuse_untrained_tasks(config: Config) -> None:
    if config.level_name != "sequential":
        return
    turn = defaults.frames_in_a_turn(config, config.environments_per_actor)
    if (shortest := min(config.frames_per_task)) < turn:
        raise ConfigError(
            f"A phase of {shortest:,} frames could be skipped, as an actor plays {turn:,} at once. "
            "Raise --frames_per_task, or lower --environments_per_actor or --unroll_length."
        )
    if config.probe_task and (phases := len(config.schedule().phases)) <= config.probe_after_phases:
        raise ConfigError(
            f"The run has {phases} phases, so a probe after {config.probe_after_phases} is never "
            "trained. Lower --probe_after_phases, or raise --total_environment_frames."
        )


def check_cluster(config: Config) -> None:
    if config.strategy not in ("auto", "one_device", *agent_class(config.agent).strategies):
        able = _agents(lambda other: config.strategy in other.strategies)
        raise ConfigError(
            f"--agent={config.agent} cannot use --strategy={config.strategy}, which is for {able}."
        )
    if config.batch_size and config.batch_size % (hosts := this_host(config.strategy).of):
        raise ConfigError(f"--batch_size={config.batch_size} must be a multiple of {hosts} hosts.")
    if config.has_actor_hosts and (config.deterministic or config.strategy == "multi_worker"):
        raise ConfigError("Actor hosts go with neither --deterministic nor multi_worker.")
    if bool(config.tls_key) != bool(config.tls_certificate):
        raise ConfigError("A learner needs --tls_certificate and --tls_key together.")


def refuse_other_network(config: Config) -> None:
    """For a new run. With --init_from, it must have its parent's network, whatever that is."""
    if not config.init_from:
        if (config.core, config.value_torso) == ("lstm", "separate") and not config.former_rules:
            raise ConfigError(
                "--value_torso=separate would leave the value without the memory of --core=lstm. "
                "Leave that flag out."
            )
        return
    theirs = (source := RunFolder(Path(config.init_from))).read_config()
    for name in NETWORK_SETTINGS.split():
        if (value := getattr(theirs, name)) not in (None, getattr(config, name)):
            raise ConfigError(f"--init_from={source.path} needs --{name}={as_typed(value)}.")


def _check_generative_replay(config: Config, spec: SharedSpec) -> None:
    width = sum(each.shape[0] for each in spec.inputs)
    if any(each.kind != "vector" for each in spec.inputs) or width > 256:
        raise ConfigError(
            f"--replay={config.replay} needs observations that are vectors of up to 256 numbers, "
            "the same actions in all tasks, and no action_mask or --task_aware. "
            "Use --replay=reservoir."
        )
    if config.best_episode == "goal" and not 1 <= len(config.goal or ()) <= width:
        raise ConfigError(f"--best_episode=goal needs --goal: up to {width} numbers of a state.")
    if len(config.best_episode_returns or ()) % 2:
        raise ConfigError("--best_episode_returns needs pairs of numbers: low,high,low,high.")
    if config.n_step != 1:
        raise ConfigError(f"--replay={config.replay} generates single steps; give --n_step=1.")


def _agents(is_able: Callable[[type[Agent]], bool]) -> str:
    return ", ".join(name for name, agent in BUILT_IN.items() if is_able(agent))


def _image_sides(spec: SharedSpec) -> list[int]:
    return [min(each.shape[:2]) for each in spec.inputs if each.kind == "image"]
