"""A TF-Agents `PyEnvironment` as a Gymnasium environment."""

import contextlib
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class FromPyEnvironment(gymnasium.Env[Any, Any]):
    """A last step whose discount is above 0 is a time limit."""

    def __init__(self, environment: Any) -> None:
        if not hasattr(environment, "time_step_spec") or environment.batched:
            raise TypeError("Give a gymnasium.Env, or a PyEnvironment that is not batched.")
        self.py_environment = environment
        self.observation_space = _space(environment.observation_spec(), is_action=False)
        self.action_space = _space(environment.action_spec(), is_action=True)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            with contextlib.suppress(NotImplementedError):  # Seeding is optional there.
                self.py_environment.seed(seed)
        return self.py_environment.reset().observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        step = self.py_environment.step(np.asarray(action, self.py_environment.action_spec().dtype))
        is_last, goes_on = bool(step.is_last()), bool(step.discount > 0)
        return (
            step.observation,
            float(step.reward),
            is_last and not goes_on,
            is_last and goes_on,
            {},
        )

    def render(self) -> Any:
        return self.py_environment.render("rgb_array")

    def close(self) -> None:
        self.py_environment.close()


def _space(spec: Any, *, is_action: bool) -> spaces.Space[Any]:
    if isinstance(spec, Mapping):
        return spaces.Dict({key: _space(part, is_action=is_action) for key, part in spec.items()})
    if isinstance(spec, tuple | list):
        return spaces.Tuple([_space(part, is_action=is_action) for part in spec])
    if not hasattr(spec, "minimum"):
        return spaces.Box(-np.inf, np.inf, spec.shape)
    low, high = (np.broadcast_to(bound, spec.shape) for bound in (spec.minimum, spec.maximum))
    if spec.dtype.kind in "iu" and not spec.shape and int(high) - int(low) < 2**16:
        return spaces.Discrete(int(high) - int(low) + 1, start=int(low))
    if spec.dtype.kind in "iu" and is_action:
        return spaces.MultiDiscrete(high - low + 1, spec.dtype, start=low)
    return spaces.Box(low, high, spec.shape, spec.dtype)
