"""One update: an agent's objective, and whatever the run's methods add to it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from scalable_agent_v2.agents import Agent
from scalable_agent_v2.agents.objective import TD_ERROR
from scalable_agent_v2.learning.hooks import Hooks
from scalable_agent_v2.learning.policy_average import PolicyAverage
from scalable_agent_v2.learning.replicas import Replicas
from scalable_agent_v2.learning.view import LearnerView
from scalable_agent_v2.learning.weights import TrainedWeights
from scalable_agent_v2.methods.protocol import Method, Statistics, has_hook
from scalable_agent_v2.networks import optimizers
from scalable_agent_v2.networks.policy import PolicyNetwork
from scalable_agent_v2.settings.parts import LearnerSettings
from scalable_agent_v2.structs import Batch, Clock, Predictions, Terms

# Metrics that are no scalars, but have a number for each row of the batch.
ROW_ERRORS, ROW_PRIORITIES = "row_errors", "row_priorities"
_OBSERVATIONS = "observations"  # Beside the groups of the methods' statistics.


class Learner:
    """With a strategy, make it and its `policy` in the strategy's scope."""

    def __init__(
        self,
        agent: Agent,
        policy: PolicyNetwork,
        methods: Sequence[Method] = (),
        settings: LearnerSettings = LearnerSettings(),  # noqa: B008
        strategy: Any = None,
    ) -> None:
        self.agent, self.policy, self.settings = agent, policy, settings
        self.objective, self.replicas = agent.objective(agent, policy), Replicas(strategy)
        may_reset = any(
            has_hook(x, hook)
            for x in methods
            for hook in ("after_update", "end_phase", "begin_phase")
        )
        self.trained = TrainedWeights(policy, self.objective.critics, settings, may_reset)
        # An extension that plays weights of its own, as modules do, also averages them itself.
        is_played = not any(each.only_plays for each in policy.extensions.values())
        self._average = PolicyAverage(policy.named_weights, settings.policy_average * is_played)
        self.view = LearnerView(self.trained, self.own_terms, methods)
        self.hooks = Hooks(methods, self.view, is_replicated=self.replicas.count > 1)
        self.trained.add_methods(self.hooks.state, untrained=self.view.copied_weights)
        self.state: dict[str, Mapping[str, tf.Variable]] = {  # For checkpoints.
            **self.trained.state,
            **self.objective.state,
            **self._average.state,
            **self.hooks.state,
        }

    def update(self, batch: Batch, learning_rate: Any, clock: Clock = Clock()) -> Terms:  # noqa: B008
        """Returns the terms of the loss and other metrics."""
        return self.verified(*self.replicas.run(self.step, batch, learning_rate, clock))

    def step(self, batch: Batch, learning_rate: tf.Tensor, clock: Clock) -> tuple[Terms, Terms]:
        """One device's part of `update`. XLA can compile it. Pass its results to `verified`."""
        step = functools.partial(self.step_as, batch, learning_rate, clock)
        if self.objective.policy_period == 1:
            return step(True)
        return tuple(tf.cond(self.policy_is_due(), lambda: step(True), lambda: step(False)))

    def policy_is_due(self) -> tf.Tensor:
        """Whether the next update trains the policy too, and not the critics alone."""
        assert self.trained.updates is not None
        return (self.trained.updates + 1) % self.objective.policy_period == 0

    def verified(self, metrics: Terms, soundness: Terms) -> Terms:
        """Raises if an update was not finite. Call it outside XLA, which skips such checks."""
        checked = {x: optimizers.check_finite(metrics[x]) for x in ("gradient_norm", "total_loss")}
        with tf.control_dependencies(list(checked.values())):
            self.hooks.verify(soundness)
        return metrics | checked

    def gradients(
        self, batch: Batch, clock: Clock, trains_policy: bool = True
    ) -> tuple[list[tf.Tensor], Terms, dict[str, Statistics]]:
        """Returns a gradient for each trained weight, the metrics, and the methods' statistics."""
        batch = self.hooks.prepare(batch)
        with tf.GradientTape() as tape:
            predicted, terms, by_row = self.loss_terms(batch)
            delayed = [terms.pop(name) for name in self.objective.policy_terms]
            terms["total_loss"] = tf.add_n(list(terms.values()))
            loss = sum(delayed * trains_policy, terms["total_loss"])
        gradients = self.trained.gradients(tape, loss, trains_policy)
        statistics = self.hooks.statistics(batch, predicted.without_bootstrap(), clock)
        seen = [each[:-1] for each in batch.unrolls.env_outputs.observation]
        is_fresh = batch.has_action & (batch.ages < 0)
        statistics[_OBSERVATIONS] = self.policy.network.statistics.sums(seen, is_fresh)
        return gradients, terms | by_row, statistics

    def loss_terms(self, batch: Batch) -> tuple[Predictions, Terms, Terms]:
        """Returns the predictions, this device's share of each term, and the metrics by row.

        The loss is the mean over samples of each [T, B] term, plus the penalties.
        """
        predicted = self.objective.predict(batch)
        penalties = self.policy.regularization()
        terms, measured = self.losses(batch, predicted)
        penalties |= self.objective.critics.regularization() if self.objective.critics else {}
        by_row = {ROW_ERRORS: measured[TD_ERROR][0]} if TD_ERROR in measured else {}
        if self.hooks.having("replay_priorities"):
            by_row[ROW_PRIORITIES] = self.hooks.priorities(
                batch, predicted.without_bootstrap(), terms
            )
        if self.hooks.having("past_losses"):
            past = self.hooks.past_losses(batch.past, self.policy.predict(batch.past), terms)
            counts = batch.past.has_action & (batch.past.ages >= 0)
            terms |= {name: tf.where(counts, term, 0.0) for name, term in past.items()}
        penalties |= self.hooks.penalties(terms | penalties)
        devices, samples = self.replicas.count, batch.has_action.shape.num_elements()
        scale = self.agent.loss_scale(samples * devices) / devices
        means = {k: tf.reduce_sum(x) * (scale / x.shape.num_elements()) for k, x in terms.items()}
        scale *= self.settings.penalty_scale
        return predicted, means | {name: scale * x for name, x in penalties.items()}, by_row

    def losses(self, batch: Batch, predicted: Predictions) -> tuple[Terms, Terms]:
        """Returns the [T, B] terms of the objective and the methods, and its measurements."""
        terms, measured = self.objective.losses(batch, predicted)
        terms = self.hooks.losses(batch, predicted.without_bootstrap(), terms)
        has_action = batch.has_action
        return {name: tf.where(has_action, term, 0.0) for name, term in terms.items()}, measured

    def own_terms(self, batch: Batch) -> Terms:
        terms, _ = self.objective.losses(batch, self.objective.predict(batch))
        return {name: tf.where(batch.has_action, term, 0.0) for name, term in terms.items()}

    def priorities(self, fresh: Batch) -> tf.Tensor:
        """Returns those with which new unrolls enter the replay, as in Horgan et al. (2018)."""
        batch = self.hooks.prepare(fresh._replace(draw_odds=tf.ones(fresh.ages.shape)))
        terms, _ = self.losses(batch, predicted := self.objective.predict(batch))
        return self.hooks.priorities(batch, predicted.without_bootstrap(), terms)

    def end_phase(self, ended: Clock, upcoming: Clock) -> None:
        """What a method freezes for the next phase is safe from what the others do now."""
        restore = self._remember_weights()
        self.hooks.end_phase(ended)
        self.hooks.begin_phase(upcoming)
        restore(self.hooks.frozen_weights(upcoming))

    def step_as(self, batch: Batch, rate: tf.Tensor, clock: Clock, trains_policy: bool) -> Any:
        """As `step`, for a caller that has asked `policy_is_due` itself."""
        if self.trained.updates is not None:
            self.trained.updates.assign_add(1)
        compiled = self.replicas.compiled
        gradients, metrics, statistics = compiled(self.gradients)(batch, clock, trains_policy)
        metrics |= {k: self.replicas.own_column(x) for k, x in metrics.items() if x.shape.rank}
        summed = self.replicas.add_up((gradients, metrics, statistics))  # Clipping must see all.
        return compiled(self._descend)(*summed, rate, clock, trains_policy)

    def _descend(
        self,
        gradients: list[tf.Tensor],
        metrics: Terms,
        statistics: dict[str, Statistics],
        rate: tf.Tensor,
        clock: Clock,
        trains_policy: bool,
    ) -> tuple[Terms, Terms]:
        """Every device does the same."""
        names, frozen = list(self.trained.named), self.hooks.frozen_weights(clock)
        of_agent = self.hooks.gradients(gradients[: len(names)], statistics)
        pairs = zip(names, of_agent, strict=True)
        of_agent = [tf.where(frozen[name], 0.0, x) if name in frozen else x for name, x in pairs]
        gradients, norm = optimizers.checked_and_clipped(
            [*of_agent, *gradients[len(names) :]], self.settings.max_gradient_norm
        )
        restore = self._remember_weights()  # Momentum and decay move a weight with no gradient too.
        self.trained.apply(gradients, rate, clock.task, trains_policy)
        metrics = {**metrics, **self.objective.logged(clock.task), "gradient_norm": norm}
        logged, soundness = self.hooks.after_update(statistics, clock, metrics)
        self.trained.constrain()
        restore(frozen)
        self._update_statistics(statistics[_OBSERVATIONS], clock)
        if trains_policy:
            self.objective.update_targets()
            self._average.update()
        return metrics | logged, soundness

    def _update_statistics(self, sums: Statistics, clock: Clock) -> None:
        """A method's copy of the network follows the weights alone, so it is given these too."""
        own = self.policy.network.statistics
        own.update(sums, tf.cast(clock.frames < self.settings.statistics_frames, tf.float32))
        for copy in self.view.copied_statistics:
            copy.copy_from(own)

    def _remember_weights(self) -> Callable[[Mapping[str, tf.Tensor]], None]:
        """Returns a function that takes masks, and gives those places their present values back."""
        weights = self.trained.named if self.hooks.having("frozen_weights") else {}
        values = {name: weight.read_value() for name, weight in weights.items()}

        def restore(masks: Mapping[str, tf.Tensor]) -> None:
            for name, mask in masks.items():
                weights[name].assign(tf.where(mask, values[name], weights[name]))

        return restore
