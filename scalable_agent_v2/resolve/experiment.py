"""Cuts a whole `Config` into the small settings that the parts of a run take."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from scalable_agent_v2.backend import startup
from scalable_agent_v2.environments.spaces import SharedSpec
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.methods import Method, ModuleStore, loading
from scalable_agent_v2.methods.extension import MakeExtension
from scalable_agent_v2.methods.protocol import has_hook
from scalable_agent_v2.methods.task_masks import TaskMasking
from scalable_agent_v2.plan import Plan
from scalable_agent_v2.resolve import defaults, inspection
from scalable_agent_v2.resolve.agents import agent_class
from scalable_agent_v2.settings import parts
from scalable_agent_v2.settings.config import Config
from scalable_agent_v2.storage.folder import RunFolder

if TYPE_CHECKING:
    from scalable_agent_v2.networks import PolicyNetwork

Settings = TypeVar("Settings")
_WIDE_LAYER = 256  # Units from which a second thread speeds up a dense layer's product.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Experiment(Plan):
    """A plan with the settings that it came from. Only the code that builds runs sees those."""

    config: Config  # With every default filled in.

    @classmethod
    def of(cls, config: Config, spec: SharedSpec, methods: Sequence[Method] = ()) -> "Experiment":
        agent, tasks = pick(agent_class(config.agent), config), inspection.find_tasks(config)
        told = "task" if config.is_task_aware else loading.knowledge_of_schedule(methods)
        told = "boundaries" if told == "nothing" and config.restart_each_phase else told
        record = {**config.given(), "told": told, "python_factories": sorted(config.factories)}
        if extending := _extending(methods):  # Whoever loads the policy needs these.
            record["policy_methods"] = ",".join(map(str, extending))
        # A batch of transitions is small, so `auto` leaves it on one device.
        is_shared = agent.has_actors or config.strategy in agent.strategies
        shared_batch = config.batch_size if is_shared else None
        return cls(
            config=config,
            agent=agent,
            network=pick(parts.NetworkSettings, config),
            learner=dataclasses.replace(
                pick(parts.LearnerSettings, config), statistics_frames=_statistics_frames(config)
            ),
            buffer=pick(parts.BufferSettings, config),
            acting=pick(parts.ActingSettings, config),
            evaluation=pick(parts.EvaluationSettings, config),
            checkpoints=pick(parts.CheckpointSettings, config),
            cluster=pick(parts.ClusterSettings, config.changed(batch_size=shared_batch)),
            schedule=config.schedule(),
            tasks=tasks,
            options=inspection.environment_options(config),
            episodes={name: defaults.episodes(config, task) for name, task in tasks.items()},
            spec=spec,
            folder=RunFolder(Path(config.logdir)),
            methods=tuple(methods),
            extensions=_extensions(config, methods),
            record=record,
        )

    def changed(self, **settings: Any) -> "Experiment":
        """The new settings are not checked, and no default follows them."""
        return self.of(self.config.changed(**settings), self.spec, self.methods)


def pick(kind: type[Settings], config: Config) -> Settings:
    """Makes a dataclass from the settings that have its fields' names."""
    given, fields = config.given(), dataclasses.fields(kind)  # type: ignore[arg-type]
    return kind(**{field.name: given[field.name] for field in fields if field.name in given})


def start_tensorflow(config: Config) -> None:
    # Actors and the learner already run side by side; only spare cores go into single ops.
    cores = startup.usable_cores()
    spare = cores // 2 if config.torso in startup.LARGE_TORSOS else 1
    if config.updates_per_step and config.torso == "mlp" and config.hidden_size >= _WIDE_LAYER:
        spare = min(cores, 8)  # An off-policy agent then spends nearly all its time on updates.
    # An actor holds a thread of the pool while its environments step, and so does each
    # evaluator. The learner holds one while a `tf.cond` runs on another.
    startup.start_tensorflow(
        config.threads_per_op or max(spare, 1), config.local_actors + cores + 2
    )


def stored_policy(config: Config, folder: RunFolder) -> "PolicyNetwork":
    """Returns a stored run's policy, untrained. It needs none of the run's tasks."""
    extensions = _extensions(config, policy_methods(folder.read_document(), config))
    agent, network = pick(agent_class(config.agent), config), pick(parts.NetworkSettings, config)
    return agent.make_policy(folder.read_spec(), network, extensions)


def policy_methods(record: Mapping[str, Any], config: Config) -> list[Method]:
    """Returns the methods that extend a run's policy. Acting needs the code of no other."""
    return loading.instances_of(record.get("policy_methods", "none"), config.method_classes)


def _statistics_frames(config: Config) -> int:
    """Statistics that moved under the weights of an earlier task would make the agent forget it."""
    if config.init_from:
        return 0
    first = config.schedule().phases[0]
    return first.end if config.level_name == "sequential" else config.total_environment_frames


def _extending(methods: Sequence[Method]) -> list[Method]:
    return [method for method in methods if has_hook(method, "extend_policy")]


def _extensions(config: Config, methods: Sequence[Method]) -> tuple[MakeExtension, ...]:
    """Two flags each name an extension, for any method to use."""
    found: list[MakeExtension] = [TaskMasking] * (config.task_aware == "masks")
    found += [functools.partial(loading.extension_of, each) for each in _extending(methods)]
    found += [functools.partial(ModuleStore, config.num_modules)] * bool(config.num_modules)
    if len({make().name for make in found}) < len(found):
        raise ConfigError("Two methods extend the policy under one name. Keep one of them.")
    if sum(make().explores() for make in found) > 1:
        raise ConfigError("Two methods choose which head explores. Keep one of them.")
    return tuple(found)
