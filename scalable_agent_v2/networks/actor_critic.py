"""The network of IMPALA and A2C: an encoder, an LSTM or no core, and two heads."""

import functools
from typing import Any

import keras
import tensorflow as tf

from scalable_agent_v2.environments.spaces import SharedSpec
from scalable_agent_v2.environments.workers.graph import blank_step, step_signature, with_rows
from scalable_agent_v2.networks import distributions, layers, naming, task_masks, torsos
from scalable_agent_v2.networks.modules import ModuleStore
from scalable_agent_v2.settings.config import Config
from scalable_agent_v2.structs import (
    ActorOutput,
    AgentOutput,
    Batch,
    Predictions,
    StepOutput,
    TaskMasks,
)
from scalable_agent_v2.target_updates import update_target_variables


class Network(keras.Layer):
    def __init__(self, config: Config, spec: SharedSpec) -> None:
        super().__init__(autocast=False)
        self._spec, self._actions = spec, spec.actions
        self.encoder = layers.Encoder(spec.inputs, config)
        self.value_encoder = None
        if config.value_torso == "separate":
            self.value_encoder = layers.Encoder(spec.inputs, config)
        self.core = layers.LSTM(layers.CORE_SIZE) if config.core == "lstm" else None
        has_heads = config.task_aware in ("heads", "masks")
        self.num_heads = spec.inputs[spec.task_place or 0].classes if has_heads else 1
        self.policy_head = distributions.PolicyHead(
            spec.actions, config.head_scale, config.log_std_rate or 1.0, self.num_heads
        )
        self.baseline_head = torsos.dense(self.num_heads, scale=config.head_scale)
        self.built = True

    def call(
        self, steps: StepOutput, last_actions: Any, core_state: Any
    ) -> tuple[Predictions, Any]:
        """Takes [T, B] steps, and the actions that led to them."""
        # Only the core needs the order in time. All else sees T × B rows at once.
        observation = list(map(_as_rows, steps.observation))

        def by_time(rows: tf.Tensor) -> tf.Tensor:
            return tf.reshape(rows, [steps.reward.shape[0], -1, *rows.shape[1:]])

        features = by_time(x := self.encoder(observation))
        if self.core is not None:
            reward = tf.clip_by_value(steps.reward, -1.0, 1.0)[..., None]
            action = distributions.action_features(self._actions, last_actions)
            recent = tf.where(steps.is_first[..., None], 0.0, tf.concat([reward, action], axis=-1))
            x, core_state = self.core(tf.concat([features, recent], -1), steps.is_first, core_state)
            x = _as_rows(x)
        for_value = x if self.value_encoder is None else self.value_encoder(observation)
        task = None
        if self.num_heads > 1:
            task = tf.one_hot(observation[self._spec.task_place or 0][:, 0], self.num_heads)
        baseline = tf.reshape(layers.of_task(self.baseline_head(for_value), task), [-1])
        policy = layers.masked(self.policy_head(x, task), self._spec, observation)
        return Predictions(by_time(policy), by_time(baseline), features), core_state


def _as_rows(by_time: tf.Tensor) -> tf.Tensor:
    return tf.reshape(by_time, [-1, *by_time.shape[2:]])


class ActorCritic:
    """The network as a `Policy`. With an LSTM, its state is the last action and the LSTM's own."""

    def __init__(self, config: Config, spec: SharedSpec) -> None:
        self._config, self._spec, self.actions = config, spec, spec.actions
        self.network = Network(config, spec)
        self.is_greedy = False  # Only a copy that plays outside training may be.
        self.task_masks: TaskMasks | None = None
        self.modules: ModuleStore | None = None
        self.infer(blank_step(spec, 2), self.initial_state(2))  # Creates the variables.
        self.variables = layers.variables_of(self.network)
        self.named_variables = naming.name_variables(self.network, self.variables)
        self.named_weights = naming.trainable(self.named_variables)
        self.weights = list(self.named_weights.values())
        if config.task_aware == "masks":
            heads = self.network.num_heads
            self.task_masks = task_masks.make_masks(self.network, self.named_weights, heads)
            self.named_variables |= task_masks.named_variables(self.task_masks)
            self.variables = list(self.named_variables.values())
        self.live_variables = self.variables  # All but the stored modules, which come last.
        if size := config.num_modules:
            self.modules = ModuleStore(self.network, self.named_weights, size, spec)
            self.named_variables |= self.modules.named_variables
            self.variables = list(self.named_variables.values())
        # Of each untrained weight: its one value if it has only one, and its deviation.
        values = (weight.numpy() for weight in self.weights)
        self.first_scales = [(0.0 if x.std() else float(x.mean()), float(x.std())) for x in values]

    @functools.cached_property
    def num_features(self) -> int:
        return int(self.network.encoder(blank_step(self._spec, 2).observation).shape[-1])

    def copy(self, *, with_modules: bool = False) -> "ActorCritic":
        config = self._config if with_modules else self._config.changed(num_modules=None)
        other = ActorCritic(config, self._spec)
        update_target_variables(other.variables, self.variables[: len(other.variables)])
        other.first_scales = self.first_scales
        return other

    def initial_state(self, batch_size: int | tf.Tensor) -> tuple[tf.Tensor, ...]:
        if self.network.core is None:
            return ()
        no_action = tf.zeros([batch_size, *self.actions.shape], self.actions.dtype)
        return no_action, *self.network.core.initial_state(batch_size)

    def act(self, step: StepOutput, state: Any, seed: tf.Tensor) -> tuple[AgentOutput, Any]:
        return self.choose(self.infer(step, state), seed)

    def infer(
        self, step: StepOutput, state: Any, modules: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor, Any]:
        """The half of `act` that has weights and no chance, so its rows can be batched freely.

        `modules` names one for each row. Without it, the live one answers.
        """
        steps = tf.nest.map_structure(lambda field: tf.expand_dims(field, 0), step)
        call: Any = self._call
        if self.modules is not None and modules is not None:
            call = functools.partial(self.modules.call, modules)
        predicted, core_state = call(steps, state[0][None] if state else None, state[1:])
        return _as_rows(predicted.policy), _as_rows(predicted.baseline), tuple(core_state)

    def choose(self, inferred: Any, seed: tf.Tensor) -> tuple[AgentOutput, Any]:
        policy, baseline, core_state = inferred
        distribution = distributions.action_distribution(self.actions, policy)
        action = distribution.mode() if self.is_greedy else distribution.sample(seed=seed)
        return AgentOutput(action, policy, baseline), (action, *core_state) if core_state else ()

    def unroll(self, unrolls: ActorOutput) -> Predictions:
        """Returns today's predictions for all T + 1 steps, starting from the stored state."""
        state, steps, acted = unrolls
        last_actions = tf.concat([state[0][None], acted.action], axis=0) if state else None
        predicted: Predictions = self._call(steps, last_actions, state[1:])[0]
        return predicted

    def predict(self, batch: Batch) -> Predictions:
        return self.unroll(batch.unrolls).without_bootstrap()

    def tasks_of(self, steps: StepOutput) -> tf.Tensor:
        """Returns [B] numbers for [T, B] steps. An unroll has one task."""
        if self._spec.task_place is None:
            raise ValueError("only a network with --task_aware knows each row's task.")
        return steps.observation[self._spec.task_place][0, :, 0]

    def _call(self, steps: StepOutput, *rest: Any) -> Any:
        if self.task_masks is None:
            return self.network(steps, *rest)
        masked = self.network, self.named_weights, self.task_masks
        return task_masks.call_masked(*masked, self.tasks_of(steps), steps, *rest)

    def regularization(self) -> dict[str, tf.Tensor]:
        return layers.regularization(self.network)

    def unroll_signature(self, length: int, size: int | None) -> ActorOutput:
        def over(steps: int, signature: Any) -> Any:
            return tf.nest.map_structure(
                lambda each: tf.TensorSpec([steps, *each.shape], each.dtype), signature
            )

        answer = AgentOutput(
            action=tf.TensorSpec([size, *self.actions.shape], self.actions.dtype),
            policy=tf.TensorSpec([size, distributions.num_parameters(self.actions)]),
            baseline=tf.TensorSpec([size]),
        )
        state, steps = with_rows(self.initial_state(1), size), step_signature(self._spec, size)
        return ActorOutput(state, over(length + 1, steps), over(length, answer))
