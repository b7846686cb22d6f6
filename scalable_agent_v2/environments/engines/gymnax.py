"""gymnax's environments, and a user's own, as pure functions that step a batch at once."""

import dataclasses
import pkgutil
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments.spaces import gymnax_space_to_gym_space

from scalable_agent_v2.environments.batches import Batch, RawSteps, row_of
from scalable_agent_v2.environments.tasks import EnvironmentOptions, Task
from scalable_agent_v2.environments.wrappers import binary_planes
from scalable_agent_v2.errors import ConfigError, suggest

_COPIES_COMPILED = 32


class Copy(NamedTuple):
    """The state of one copy of a game."""

    key: Any  # Its seed, and the number of its steps.
    game: Any
    observation: Any  # Of `game`. While an episode's last step is shown, that is the next one's.
    is_last: Any


class Game:
    """`reset` and `step` take a row for each copy. Episodes end as they do in `GymBatch`.

    They pass a `Copy` as the list of its arrays. TensorFlow's loops cannot carry JAX's dataclasses,
    and JAX itself takes longer to rebuild them in Python than to step a small game.
    """

    def __init__(self, task: Task, options: EnvironmentOptions) -> None:
        if options.num_action_repeats > 1:
            raise ConfigError("gymnax cannot repeat actions; give --num_action_repeats=1.")
        self._shows_endings, self._has_planes = options.shows_endings, task.suite == "minatar"
        self._game, self._parameters = _made(task)
        space = gymnax_space_to_gym_space(self._game.observation_space(self._parameters))
        self.observation_space = binary_planes(*space.shape) if self._has_planes else space
        self.action_space = gymnax_space_to_gym_space(self._game.action_space(self._parameters))
        self.reset, self.step = jax.jit(jax.vmap(self._reset)), jax.jit(jax.vmap(self._step))

    def _reset(self, seed: Any) -> tuple[list[Any], Any]:
        key = jnp.array([seed, 0], jnp.uint32)
        observation, game = self._game.reset(key, self._parameters)
        copy = Copy(key, game, self._typed(observation), jnp.array(False))
        leaves, self._structure = jax.tree.flatten(copy)
        # A state has its final types only after a step, which may turn an integer into a float.
        action = jnp.zeros(self.action_space.shape, self.action_space.dtype.kind)
        stepped = jax.eval_shape(self._step, leaves, action)[0]
        return jax.tree.map(lambda x, like: x.astype(like.dtype), leaves, stepped), copy.observation

    def _step(self, leaves: list[Any], action: Any) -> tuple[list[Any], tuple[Any, ...]]:
        """Also returns the first five fields of `RawSteps`."""
        copy = jax.tree.unflatten(self._structure, leaves)
        key = copy.key.at[1].add(1)  # As good as a split, which takes a loop on a CPU.
        observation, game, reward, terminated, truncated, info = self._game.step(
            key, copy.game, action, self._parameters
        )
        waits = copy.is_last  # Its next episode has begun already, and is only now shown.
        game, observation = _either(
            waits, (copy.game, copy.observation), (game, self._typed(observation))
        )
        terminated = ~waits & terminated
        is_last = ~waits & jnp.where(terminated, self._shows_endings, truncated)
        shown = _either(is_last, self._typed(info["final_observation"]), observation)
        reward = jnp.where(waits, 0.0, jnp.reshape(reward, ())).astype(jnp.float32)
        is_first = waits | (terminated & ~is_last)
        leaves = jax.tree.leaves(Copy(key, game, observation, is_last))
        return leaves, (shown, reward, terminated, is_first, is_last)

    def _typed(self, observation: Any) -> Any:
        return observation.astype(bool) if self._has_planes else observation


class OwnBatch(Batch):
    """For a worker. `acting.gymnax_stage` steps the same `Game` inside a TensorFlow graph.

    Its copies are padded to a multiple of `_COPIES_COMPILED`, since XLA takes seconds to compile a
    game for each number of them, and a run's evaluations ask for several numbers.
    """

    def __init__(self, task: Task, options: EnvironmentOptions, size: int, render: bool) -> None:
        self._game = game = Game(task, options)
        self.observation_space, self.action_space = game.observation_space, game.action_space

    def reset(self, seeds: Sequence[int]) -> Sequence[Any]:
        padded = len(seeds) + -len(seeds) % _COPIES_COMPILED
        self._actions = np.zeros((padded, *self.action_space.shape), self.action_space.dtype)
        self._leaves, observations = self._game.reset(np.resize(seeds, padded).astype(np.int32))
        return self._rows(observations, len(seeds))

    def step(self, actions: Sequence[Any], episodes_left: Sequence[float]) -> RawSteps:
        size = len(actions)
        self._actions[:size] = actions
        self._leaves, (observations, *flat) = self._game.step(self._leaves, self._actions)
        return RawSteps(self._rows(observations, size), *(np.asarray(x)[:size] for x in flat))  # type: ignore[arg-type]

    def render(self) -> Any:
        return None

    def _rows(self, observations: Any, size: int) -> Any:
        if isinstance(arrays := jax.tree.map(np.asarray, observations), np.ndarray):
            return arrays[:size]
        return [row_of(self.observation_space, arrays, row) for row in range(size)]


def _made(task: Task) -> tuple[Any, Any]:
    """A setting is a field of the game's parameters if it has one, and otherwise an argument."""
    if ":" in task.level:
        make = pkgutil.resolve_name(task.level)
    else:
        ids = {name.lower(): name for name in gymnax.registered_envs}
        if (level := ids.get(task.level.lower())) is None:
            raise ConfigError(f"gymnax has no such task. {suggest(task.level, ids.values())}")
        all_actions = {"use_minimal_action_set": False} if task.suite == "minatar" else {}

        def make(**arguments: Any) -> Any:
            return gymnax.make(level, **all_actions | arguments)[0]

    fields = _parameter_names(make)
    game = make(**{key: x for key, x in task.kwargs.items() if key not in fields})
    given = {key: x for key, x in task.kwargs.items() if key in fields}
    if type(game).__name__ == "CartPole":
        given = _with_derived_masses(game.default_params.replace(**given), given)
    return game, game.default_params.replace(**given)


def _parameter_names(make: Any) -> set[str]:
    try:
        return {field.name for field in dataclasses.fields(make().default_params)}
    except TypeError:  # Its constructor needs arguments, so it gets all the settings.
        return set()


def _with_derived_masses(cart: Any, given: dict[str, Any]) -> dict[str, Any]:
    derived = {"total_mass": cart.masscart + cart.masspole}
    derived["polemass_length"] = cart.masspole * cart.length
    return {key: x for key, x in derived.items() if key in vars(cart)} | given


def _either(condition: Any, if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), if_true, if_false)
