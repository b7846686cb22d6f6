"""An environment for gymnax, as a user would write one."""

import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces


@struct.dataclass
class Parameters(environment.EnvParams):
    max_steps_in_episode: int = 3
    pay: float = 1.0


class Countdown(environment.Environment):
    """It shows the time, and pays for each step. With `ends`, its second step is an ending."""

    def __init__(self, ends=False, actions=2):
        self.ends, self.actions = ends, actions

    @property
    def default_params(self):
        return Parameters()

    def reset_env(self, key, params):
        return {"time": jnp.zeros(1)}, environment.EnvState(time=0)

    def step_env(self, key, state, action, params):
        time = state.time + 1
        seen = {"time": jnp.full(1, time, jnp.float32)}
        return seen, environment.EnvState(time=time), params.pay, (time == 2) & self.ends, {}

    def action_space(self, params=None):
        return spaces.Discrete(self.actions)

    def observation_space(self, params):
        return spaces.Dict({"time": spaces.Box(0, 9, (1,))})
