"""Tasks whose arguments or attributes move over the run, such as `gravity=10..20`."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs import classic_control

from scalable_agent_v2.environments.tasks import EnvironmentOptions, Task
from scalable_agent_v2.environments.wrappers import seed_spaces
from scalable_agent_v2.errors import ConfigError, suggest
from scalable_agent_v2.settings.calls import Range

ARGUMENT_STEPS = 100  # A new argument needs a new environment, so it moves in this many steps.
Environment = gymnasium.Env[Any, Any]


def make_with_settings(task: Task, make: Callable[[Task], Any], options: EnvironmentOptions) -> Any:
    """A setting is an argument if the task's maker takes it, and else an attribute."""
    if not task.kwargs:
        return make(task)
    is_gym = task.family == "gym"
    parameters = task.adapter.parameters_of(task) if is_gym else {}
    takes_any = not is_gym or any(x.kind == x.VAR_KEYWORD for x in parameters.values())
    arguments = {k: x for k, x in task.kwargs.items() if takes_any or k in parameters}
    attributes = {k: x for k, x in task.kwargs.items() if k not in arguments}
    if not attributes and not task.drifts:
        return make(task)
    defaults = {name: parameter.default for name, parameter in parameters.items()}

    def make_at(progress: float) -> Any:
        values = {k: _value_at(x, progress, defaults.get(k)) for k, x in arguments.items()}
        return make(dataclasses.replace(task, kwargs=values))

    if not isinstance(first := make_at(0.0), gymnasium.Env):
        raise ConfigError("a vector environment takes arguments alone, and none that drifts.")
    for key in attributes:
        if not first.has_wrapper_attr(key):
            known = [*parameters, *(x for x in vars(first.unwrapped) if x[0] != "_"), "nothing"]
            raise ConfigError(f"it has no argument or attribute {key!r}. {suggest(key, known)}")
    moves = any(isinstance(x, Range) for x in arguments.values())
    return _Drifting(first, make_at if moves else None, attributes, options)


def attributes_set(environment: Any) -> tuple[str, ...]:
    """Returns those that were set after a constructor, which may have derived others from them."""
    if not isinstance(environment, _Drifting):
        return ()
    is_known = type(environment.unwrapped).__module__.startswith(classic_control.__name__)
    return () if is_known else tuple(environment.attributes)


def clock_of(environment: Any) -> Callable[[int], None] | None:
    """Returns the `set_training_frame` of an environment or of one of its wrappers."""
    tell = getattr(environment, "set_training_frame", None)
    is_wrapper = isinstance(environment, gymnasium.Wrapper | gymnasium.vector.VectorWrapper)
    return clock_of(environment.env) if tell is None and is_wrapper else tell


class _Drifting(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(
        self,
        environment: Environment,
        make_at: Callable[[float], Environment] | None,
        attributes: Mapping[str, Any],
        options: EnvironmentOptions,
    ) -> None:
        super().__init__(environment)
        self._make_at, self.attributes, self._options = make_at, attributes, options
        self._step = 0
        self._seed: int | None = None
        self.set_training_frame(0)

    def set_training_frame(self, frame: int) -> None:
        progress = min(frame / self._options.drift_frames, 1.0)
        if self._make_at and (step := round(progress * ARGUMENT_STEPS)) != self._step:
            self._seed = self.np_random.integers(2**31).item()
            self.env.close()
            self.env, self._step = self._make_at(step / ARGUMENT_STEPS), step
        for key, value in self.attributes.items():
            present = self.env.get_wrapper_attr(key)
            self.env.set_wrapper_attr(key, _value_at(value, progress, present))
        if not self._options.former_rules:
            _derive_again(self.unwrapped, self.attributes)
        if tell := clock_of(self.env):
            tell(frame)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if self._seed is not None:  # The environment is a new one.
            seed, self._seed = self._seed if seed is None else seed, None
            seed_spaces(self.env, seed)
        return self.env.reset(seed=seed, options=options)


def _derive_again(game: Any, given: Mapping[str, Any]) -> None:
    """Repeats what the constructors of Gymnasium's control tasks compute from their attributes."""

    def widest(key: str, pick: Callable[..., float]) -> float:
        return pick(given[key]) if isinstance(given.get(key), Range) else getattr(game, key)

    derived: dict[str, Any] = {}
    if isinstance(game, classic_control.CartPoleEnv):
        derived["total_mass"] = game.masspole + game.masscart
        derived["polemass_length"] = game.masspole * game.length
    elif isinstance(game, classic_control.PendulumEnv) and "max_torque" in given:
        most = widest("max_torque", max)
        derived["action_space"] = gymnasium.spaces.Box(-most, most, (1,), np.float32)
    elif isinstance(game, classic_control.Continuous_MountainCarEnv):
        bounds = widest("min_action", min), widest("max_action", max)
        derived["action_space"] = gymnasium.spaces.Box(*bounds, (1,), np.float32)
    for key, value in derived.items():
        if key not in given and value != getattr(game, key):
            setattr(game, key, value)


def _value_at(value: Any, progress: float, usual: Any) -> Any:
    """Two whole ends give whole values, unless the setting is usually a float."""
    if not isinstance(value, Range):
        return value
    exact = value.start + progress * (value.end - value.start)
    is_whole = all(isinstance(end, int) for end in value) and not isinstance(usual, float)
    return round(exact) if is_whole else exact
