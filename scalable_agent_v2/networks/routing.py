"""How a network plays outside training: greedily or not, and with which of its modules."""

from typing import Any

import tensorflow as tf

from scalable_agent_v2.networks.actor_critic import ActorCritic
from scalable_agent_v2.networks.modules import ModuleStore
from scalable_agent_v2.structs import AgentOutput, Policy, StepOutput


def for_playing(policy: Policy, evaluation_policy: str = "sample") -> Policy:
    """Takes a policy that is not being trained."""
    if not isinstance(policy, ActorCritic):
        return policy
    policy.is_greedy = evaluation_policy == "greedy"
    return policy if policy.modules is None else Routed(policy, policy.modules)


def num_parameters(policy: Policy) -> int:
    """Of all modules that are in use."""
    size = sum(each.shape.num_elements() for each in policy.variables if each.trainable)
    store = policy.modules if isinstance(policy, ActorCritic) else None
    return int(size * (max(store.num_used, 1) if store else 1))


class OneModule:
    """Plays every episode with one module."""

    def __init__(self, policy: ActorCritic, module: int) -> None:
        self._policy, self._module = policy, module
        self.variables, self.named_variables = policy.variables, policy.named_variables

    def initial_state(self, batch_size: Any) -> tuple[tf.Tensor, ...]:
        return self._policy.initial_state(batch_size)

    def act(self, step: StepOutput, state: Any, seed: tf.Tensor) -> tuple[AgentOutput, Any]:
        modules = tf.fill(tf.shape(step.reward), self._module)
        return self._policy.choose(self._policy.infer(step, state, modules), seed)


class Routed:
    """Chooses a module at each episode's first step, and holds it in front of the state."""

    def __init__(self, policy: ActorCritic, modules: ModuleStore) -> None:
        self._policy, self._modules = policy, modules
        self.variables, self.named_variables = policy.variables, policy.named_variables

    def initial_state(self, batch_size: Any) -> tuple[tf.Tensor, ...]:
        return tf.zeros([batch_size], tf.int32), *self._policy.initial_state(batch_size)

    def act(self, step: StepOutput, state: Any, seed: tf.Tensor) -> tuple[AgentOutput, Any]:
        modules = tf.cond(
            tf.reduce_any(step.is_first),
            lambda: tf.where(step.is_first, self._modules.choose(step.observation), state[0]),
            lambda: state[0],
        )
        output, rest = self._policy.choose(self._policy.infer(step, state[1:], modules), seed)
        return output, (modules, *rest)

    def fixed_on(self, starts: Any) -> OneModule:
        """Returns the module that most of these first observations get."""
        votes = tf.math.bincount(self._modules.choose(list(map(tf.constant, starts))))
        return OneModule(self._policy, int(tf.argmax(votes)))
