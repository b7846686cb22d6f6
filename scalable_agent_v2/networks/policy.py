"""Any agent's network as a policy, with the extensions that methods have added to it."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from scalable_agent_v2.environments.workers.graph import blank_step, step_signature, with_rows
from scalable_agent_v2.methods.extension import MakeExtension, PolicyExtension
from scalable_agent_v2.networks import layers, naming
from scalable_agent_v2.networks.forward import Forward
from scalable_agent_v2.networks.network import Network, as_rows
from scalable_agent_v2.networks.watching import kernel_and_bias
from scalable_agent_v2.structs import (
    ActorOutput,
    AgentOutput,
    Batch,
    Outputs,
    Policy,
    Predictions,
    StepOutput,
    prefixed,
)
from scalable_agent_v2.target_updates import update_target_variables

Wrap = Callable[[Forward, StepOutput], Outputs]  # As `PolicyExtension.forward`.
_IN_A_LOOP = "^core/|/text_torsos/"


class PolicyNetwork:
    """With an LSTM, its state is the last action and the LSTM's own."""

    def __init__(
        self,
        make_network: Callable[[], Network],
        extensions: Sequence[MakeExtension] = (),
        *,
        plays: bool = True,
    ) -> None:
        """A copy that never `plays` outside training leaves out the extensions that only play."""
        self._recipe, self.network = (make_network, extensions), make_network()
        self.spec, self.num_heads = self.network.spec, self.network.num_heads
        self.distribution, self.is_greedy = self.network.distribution, False
        self.extensions: dict[str, PolicyExtension] = {}
        self.replaceable: dict[str, Any] = {}
        self.layers: dict[str, Any] = {}
        blank = blank_step(self.spec, 2)
        self.infer(blank, self.initial_state(2))  # Creates the variables.
        self.num_features = int(self.network.encoder(blank.observation).shape[-1])
        self._name(naming.name_variables(self.network, layers.variables_of(self.network)))
        # Only a weight that Keras holds can be replaced for one forward pass.
        of_keras = {id(weight.value): weight for weight in self.network.weights}
        named = self.named_weights.items()
        self.replaceable = {name: of_keras[id(x)] for name, x in named if id(x) in of_keras}
        self.layers = self._plain_layers()
        self.live_variables = self.variables  # Those that a copy for training has too.
        for extension in sorted((make() for make in extensions), key=lambda x: x.only_plays):
            if plays or not extension.only_plays:
                self._extend(extension)
        self.first_scales = scales_of(self.weights)

    def copy(self, *, plays: bool = False) -> "PolicyNetwork":
        other = PolicyNetwork(*self._recipe, plays=plays)
        update_target_variables(other.variables, self.variables[: len(other.variables)])
        other.first_scales = self.first_scales
        return other

    def for_playing(self, evaluation_policy: str = "sample") -> Policy:
        """Returns what plays outside training. Call it on a copy that is not being trained."""
        self.is_greedy = evaluation_policy == "greedy"
        return next(filter(None, (x.playing_policy() for x in self.extensions.values())), self)

    def num_parameters(self) -> int:
        stored = sum(each.num_stored_parameters() for each in self.extensions.values())
        return int(stored + sum(weight.shape.num_elements() for weight in self.weights))

    def initial_state(self, batch_size: int | tf.Tensor) -> tuple[tf.Tensor, ...]:
        if self.network.core is None:
            return ()
        no_action = tf.zeros([batch_size, *self.spec.actions.shape], self.spec.actions.dtype)
        return no_action, *self.network.core.initial_state(batch_size)

    def act(
        self, step: StepOutput, state: Any, seed: tf.Tensor, wrap: Wrap | None = None
    ) -> tuple[AgentOutput, Any]:
        return self.choose(self.infer(step, state, wrap), seed)

    def infer(self, step: StepOutput, state: Any, wrap: Wrap | None = None) -> tuple[Any, Any, Any]:
        """The half of `act` that has weights and no chance, so its rows can be batched freely."""
        steps = tf.nest.map_structure(lambda field: tf.expand_dims(field, 0), step)
        outputs = self.outputs(steps, state[0][None] if state else None, state[1:], wrap)
        return as_rows(outputs.policy), as_rows(outputs.baseline), outputs.core_state

    def choose(self, inferred: Any, seed: tf.Tensor) -> tuple[AgentOutput, Any]:
        policy, baseline, core_state = inferred
        distribution, samples = self.distribution(policy), self.network.is_stochastic
        samples = samples and not self.is_greedy
        action = distribution.sample(seed=seed) if samples else distribution.mode()
        return AgentOutput(action, policy, baseline), (action, *core_state) if core_state else ()

    def outputs(
        self, steps: StepOutput, last_actions: Any = None, state: Any = (), wrap: Wrap | None = None
    ) -> Outputs:
        """Takes [N, B] steps. `wrap` goes around the extensions."""
        call: Any = lambda steps: self.network(steps, last_actions, state)  # noqa: E731
        for each in filter(None, (*(x.forward for x in self.extensions.values()), wrap)):
            call = functools.partial(each, Forward(call, self.replaceable, self.layers))
        outputs: Outputs = call(steps)
        return outputs

    def unroll(self, unrolls: ActorOutput) -> Predictions:
        """Returns the present predictions for all T + 1 steps, starting from the stored state."""
        state, steps, acted = unrolls
        last_actions = tf.concat([state[0][None], acted.action], axis=0) if state else None
        return Predictions(*self.outputs(steps, last_actions, state[1:])[:3])

    def acted_values(self, unrolls: ActorOutput) -> tf.Tensor:
        """Returns [T + 1, B]: the values that acted, and the present one of the last step."""
        if self.network.core:
            last = self.unroll(unrolls).baseline[-1:]
        else:
            last = self.outputs(
                tf.nest.map_structure(lambda x: x[-1:], unrolls.env_outputs)
            ).baseline
        return tf.concat([unrolls.agent_outputs.baseline, tf.stop_gradient(last)], axis=0)

    def predict(self, batch: Batch) -> Predictions:
        if self.network.core or batch.has_action.shape[0] > 1:
            return self.unroll(batch.unrolls).without_bootstrap()
        return self.predict_one_step(batch.unrolls.env_outputs)

    def predict_one_step(self, steps: StepOutput, *, trains_on_next: bool = True) -> Predictions:
        """Takes [2, B] steps. The second has a pass of its own, which is dropped if unused."""
        following = self.outputs(tf.nest.map_structure(lambda x: x[1:], steps)).features
        following = following if trains_on_next else tf.stop_gradient(following)
        policy, baseline, features, _ = self.outputs(tf.nest.map_structure(lambda x: x[:1], steps))
        return Predictions(policy, baseline, tf.concat([features, following], axis=0))

    def regularization(self) -> dict[str, tf.Tensor]:
        return layers.regularization(self.network)

    def tasks_of(self, steps: StepOutput) -> tf.Tensor:
        if self.spec.task_place is None:
            raise ValueError("only a network with --task_aware knows each row's task.")
        return steps.observation[self.spec.task_place][0, :, 0]

    def inputs_of(self, observation: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return self.network.encoder.inputs_of_torsos(observation)

    def unroll_signature(self, length: int, size: int | None) -> ActorOutput:
        def over(steps: int, signature: Any) -> Any:
            return tf.nest.map_structure(
                lambda each: tf.TensorSpec([steps, *each.shape], each.dtype), signature
            )

        answer, state = with_rows(self._example_answer, size)
        steps = step_signature(self.spec, size)
        return ActorOutput(state, over(length + 1, steps), over(length, answer))

    def blank_batch(self, length: int, size: int) -> Batch:
        """Returns `size` fresh unrolls of zeros."""
        signature = self.unroll_signature(length, size)
        return fresh_batch(tf.nest.map_structure(lambda x: tf.zeros(x.shape, x.dtype), signature))

    @functools.cached_property
    def _example_answer(self) -> Any:
        with tf.init_scope():
            return self.act(blank_step(self.spec, 2), self.initial_state(2), tf.constant([0, 0]))

    def _plain_layers(self) -> dict[str, Any]:
        """Keras's dense layers and convolutions, but for those that run in an LSTM's loop."""
        parts = {id(kernel_and_bias(part)[0]): part for part in layers.parts_of(self.network)}
        return {
            name.removesuffix("/kernel"): parts[id(weight)]
            for name, weight in self.named_weights.items()
            if name in self.replaceable and id(weight) in parts and not re.search(_IN_A_LOOP, name)
        }

    def _extend(self, extension: PolicyExtension) -> None:
        build = functools.partial(extension.build, self)
        own = naming.built_variables(extension, build, self.named_weights, self.variables)
        self.extensions[extension.name] = extension
        self._name(self.named_variables | prefixed(extension.name, own))
        if not extension.only_plays:
            self.live_variables = self.variables

    def _name(self, variables: naming.NamedVariables) -> None:
        self.named_variables, self.named_weights = variables, naming.trainable(variables)
        self.variables, self.weights = [*variables.values()], [*self.named_weights.values()]


def fresh_batch(unrolls: ActorOutput, seed: Any = (0, 0)) -> Batch:
    size = unrolls.env_outputs.reward.shape[1]
    seeds = tf.random.stateless_uniform([size, 2], seed, 0, 2**30, tf.int32)
    return Batch(unrolls, -tf.ones([size], tf.int64), unrolls.agent_outputs.policy, seeds)


def scales_of(weights: Sequence[tf.Variable]) -> list[tuple[float, float]]:
    """Returns each untrained weight's mean and deviation. Only a constant one has a mean but 0."""
    values = (weight.numpy() for weight in weights)
    return [(0.0 if x.std() else float(x.mean()), float(x.std())) for x in values]
