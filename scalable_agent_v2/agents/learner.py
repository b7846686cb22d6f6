"""One update of an actor-critic: V-trace's losses, and whatever the run's methods add."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from scalable_agent_v2.agents import objectives
from scalable_agent_v2.agents.hooks import Hooks
from scalable_agent_v2.agents.learner_view import LearnerView
from scalable_agent_v2.agents.policy_average import PolicyAverage
from scalable_agent_v2.backend import devices
from scalable_agent_v2.environments.workers.graph import stateless_seed
from scalable_agent_v2.methods.faults import fault
from scalable_agent_v2.methods.protocol import Statistics, Terms
from scalable_agent_v2.networks import naming, optimizers
from scalable_agent_v2.networks.actor_critic import ActorCritic
from scalable_agent_v2.resolve.plans import Plan
from scalable_agent_v2.structs import OPTIMIZER_OF, Batch, Clock, Predictions
from scalable_agent_v2.target_updates import periodic_target_update

_CLOCK_STREAM = 2**31 + 2  # Keeps these seeds apart from the actors' and the replay's.


class Learner:
    """IMPALA's. The data of A2C and PPO is on-policy, and their losses are means."""

    def __init__(self, plan: Plan, policy: ActorCritic, strategy: Any = None) -> None:
        """With a strategy, make it and its `policy` in the strategy's scope."""
        config = plan.config
        self.config, self.policy, self._plan, self._strategy = config, policy, plan, strategy
        self._is_on_policy, self._is_on_gpus = config.agent != "impala", bool(devices.gpus())
        self._replicas = strategy.num_replicas_in_sync if strategy else 1
        self.optimizer = optimizers.make_optimizer(config, policy.named_weights)
        self.state: dict[str, Mapping[str, tf.Variable]] = {"optimizer": self.optimizer.state}
        self.target: ActorCritic | None = None
        if not self._is_on_policy and (config.target_update_period > 1 or config.target_tau < 1):
            self.target = policy.copy()
            pair = self.target.variables, policy.live_variables
            period, tau = config.target_update_period, config.target_tau
            self._update_target = periodic_target_update(*pair, period, tau)
            calls = self._update_target.calls
            self.state["target"] = {**self.target.named_variables, "calls": calls}
        # Evaluation plays a network's stored modules, and each of those is an average already.
        rate = config.policy_average if policy.modules is None else 0.0
        self._average = PolicyAverage(policy.named_weights, rate)
        self.state |= self._average.state
        view = LearnerView(
            policy, self.optimizer, plan.replay_ratio, config.policy_average, self._own_loss
        )
        self.hooks = Hooks(plan.methods, view, is_replicated=self._replicas > 1)
        self.state |= self.hooks.state
        self.method_weights: list[tf.Variable] = []
        self._method_optimizers: list[optimizers.Optimizer] = []
        copied = {id(weight) for copy in view.copies for weight in copy.weights}
        for group, variables in self.hooks.state.items():
            own = {k: x for k, x in naming.trainable(variables).items() if id(x) not in copied}
            if own := {name: x for name, x in own.items() if x.dtype == tf.float32}:
                self.method_weights += own.values()
                self._method_optimizers.append(optimizers.make_optimizer(config, own, is_head=True))
                self.state[f"{OPTIMIZER_OF}{group}"] = self._method_optimizers[-1].state
        if self.hooks.having("end_phase"):
            # The frame of a phase's last update, until `end_phase` has been called for it.
            self._unannounced = tf.Variable(-1, dtype=tf.int64, trainable=False)
            self.state["boundary"] = {"unannounced": self._unannounced}

    def update(self, batch: Batch, learning_rate: tf.Tensor, clock: Clock) -> Terms:
        return self.verified(*self.on_each_device(self.step, batch, learning_rate, clock))

    def step(self, batch: Batch, learning_rate: tf.Tensor, clock: Clock) -> Any:
        """Returns what `verified` takes. Clipping must see all devices' gradient."""
        summed = self.add_up(self.compiled(self.gradients)(batch, clock))
        return self.compiled(self._descend)(*summed, learning_rate, clock)

    def verified(self, metrics: Terms, soundness: Terms) -> Terms:
        """Call it outside XLA, which skips such checks."""
        checked = {x: optimizers.check_finite(metrics[x]) for x in ("gradient_norm", "total_loss")}
        with tf.control_dependencies(list(checked.values())):
            self.hooks.verify(soundness)
        return metrics | checked

    def _descend(
        self,
        gradients: list[tf.Tensor],
        terms: Terms,
        statistics: dict[str, Statistics],
        learning_rate: tf.Tensor,
        clock: Clock,
    ) -> tuple[Terms, Terms]:
        """Returns the metrics, and what `Hooks.verify` takes. Every device does the same."""
        count = len(self.policy.weights)
        gradients = [*self.hooks.gradients(gradients[:count], statistics), *gradients[count:]]
        gradients, norm = optimizers.checked_and_clipped(gradients, self.config.max_gradient_norm)
        self.optimizer.apply(gradients[:count], self._rates(learning_rate, clock.task))
        of_methods = iter(gradients[count:])
        for optimizer in self._method_optimizers:
            optimizer.apply([next(of_methods) for _ in optimizer.variables], learning_rate)
        if self.target is not None:
            self._update_target()
        metrics = {**terms, "gradient_norm": norm}
        logged, soundness = self.hooks.after_update(statistics, clock, metrics)
        self._average.update()
        return metrics | logged, soundness

    def _rates(self, learning_rate: tf.Tensor, task: tf.Tensor) -> Any:
        """A step that moves a Gaussian's mean by several deviations undoes what was learned.

        So where the deviation can fall fast, the weights behind the mean slow down with it.
        """
        if (self.config.log_std_rate or 1) <= 1:
            return learning_rate
        slowed = learning_rate * tf.minimum(self.policy.network.policy_head.typical_std(task), 1.0)
        is_free = ("value_encoder/", "baseline_head/", "policy_head/log_std")
        return [
            learning_rate if x.startswith(is_free) else slowed for x in self.policy.named_weights
        ]

    def gradients(
        self, batch: Batch, clock: Clock
    ) -> tuple[list[tf.Tensor], Terms, dict[str, Statistics]]:
        """Returns those of the network's weights and then of the methods' own.

        Also returns the terms of the loss, and the methods' statistics.
        """
        batch = self.hooks.prepare(batch)
        with tf.GradientTape() as tape:
            predicted, terms = self._loss_terms(batch)
            total_loss = tf.add_n(list(terms.values()))
        weights = [*self.policy.weights, *self.method_weights]
        gradients = tape.gradient(total_loss, weights, unconnected_gradients="zero")
        statistics = self.hooks.statistics(batch, predicted.without_bootstrap(), clock)
        terms["total_loss"] = total_loss
        return list(map(tf.convert_to_tensor, gradients)), terms, statistics

    def _loss_terms(self, batch: Batch) -> tuple[Predictions, Terms]:
        predicted = self.policy.unroll(batch.unrolls)
        penalties = self.policy.regularization()
        reduce = tf.reduce_mean if self._is_on_policy else tf.reduce_sum
        terms = {name: reduce(term) for name, term in self.losses(batch, predicted)[0].items()}
        penalties |= self.hooks.penalties(terms | penalties)
        return predicted, terms | {name: term / self._replicas for name, term in penalties.items()}

    def losses(self, batch: Batch, predicted: Predictions) -> tuple[Terms, Terms]:
        """Returns the [T, B] terms of the loss, and some [T, B] tensors for diagnostics."""
        terms, measured = self._own_losses(batch, predicted)
        terms = self.hooks.losses(batch, predicted.without_bootstrap(), terms)
        is_last = batch.unrolls.env_outputs.is_last[:-1]  # No action is taken there.
        return {name: tf.where(is_last, 0.0, term) for name, term in terms.items()}, measured

    def _own_loss(self, batch: Batch) -> tf.Tensor:
        terms, _ = self._own_losses(batch, self.policy.unroll(batch.unrolls))
        return tf.where(batch.unrolls.env_outputs.is_last[:-1], 0.0, tf.add_n(list(terms.values())))

    def _own_losses(self, batch: Batch, predicted: Predictions) -> tuple[Terms, Terms]:
        objective = objectives.clipped if self.config.agent == "ppo" else objectives.vtrace_based
        values = (self.target.unroll(batch.unrolls) if self.target else predicted).baseline
        return objective(self.config, self.policy.actions, batch, predicted, values)

    def on_each_device(self, function: Callable[..., Any], batch: Batch, *rest: Any) -> Any:
        """Gives each device its rows, straight from the host. Returns the first one's result."""
        if self._strategy is None:
            return function(batch, *rest)
        parts = len(self._strategy.extended.worker_devices)
        with tf.device(devices.HOST):
            rows = [batch.select(slice(part, None, parts)) for part in range(parts)]
        shares = self._strategy.experimental_distribute_values_from_function(
            lambda context: rows[context.replica_id_in_sync_group % parts]
        )
        plain = tf.autograph.experimental.do_not_convert(lambda *inputs: function(*inputs))
        each = self._strategy.run(plain, (shares, *rest))
        return self._strategy.experimental_local_results(each)[0]

    def add_up(self, values: Any) -> Any:
        """Returns the sums over all devices. Call it within `on_each_device`."""
        if self._strategy is None:
            return values
        return tf.distribute.get_replica_context().all_reduce("SUM", values)

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A TPU's strategy compiles all that it runs."""
        if not self._is_on_gpus:
            return function
        if self._strategy is not None:
            return devices.compiled(function)
        return devices.acting(devices.compiled(function))  # One GPU both acts and learns.

    def clock_at(self, update: int, frame: int, new_frames: int) -> Clock:
        phase = self._plan.schedule.phase_at(frame)
        left = math.ceil((phase.end - frame) / max(new_frames, 1))
        seed = stateless_seed(self.config.seed, _CLOCK_STREAM, update)
        task = self._plan.task_places[phase.tasks[0]]
        return Clock(np.int64(frame), np.int64(update), seed, np.int64(left), np.int64(task))

    def pass_boundary(self, clock: Clock) -> None:
        """Call it before each update.

        A phase's end is announced only now, so that its evaluation played the weights that it left.
        """
        if "boundary" not in self.state:
            return
        if (frame := int(self._unannounced.numpy())) >= 0:
            ended = self.clock_at(int(clock.updates), frame, 1)
            self.hooks.end_phase(ended._replace(frames=clock.frames, updates_left=np.int64(0)))
        if frame >= 0 or clock.updates_left == 1:
            self._unannounced.assign(clock.frames if clock.updates_left == 1 else -1)

    def blame_method(self, error: tf.errors.OpError, batch: Batch, clock: Clock) -> None:
        """Raises a MethodError if a method has made this update fail.

        A graph does not say whose op failed, so the hooks run again eagerly.
        """
        self.hooks.blame(error)
        is_of_an_op = isinstance(error, tf.errors.InvalidArgumentError | tf.errors.UnknownError)
        if not (self.hooks.methods and is_of_an_op and self._blame_terms(batch)):
            return
        gradients, terms, statistics = self.gradients(batch, clock)
        self.hooks.gradients(gradients[: len(self.policy.weights)], statistics)
        if optimizers.NOT_FINITE not in error.message:
            self.hooks.after_update(statistics, clock, terms)

    def _blame_terms(self, batch: Batch) -> bool:
        """Returns whether the learner's own terms are finite. If not, no method is to blame."""

        def is_finite(term: tf.Tensor) -> bool:
            parts = tape.gradient(term, self.policy.weights, unconnected_gradients="zero")
            return bool(tf.math.is_finite(tf.reduce_sum(term) + tf.linalg.global_norm(parts)))

        batch = self.hooks.prepare(batch)
        with tf.GradientTape(persistent=True) as tape:
            predicted, terms = self._loss_terms(batch)
            own, _ = self._own_losses(batch, predicted)
        if not all(map(is_finite, own.values())):
            return False
        for name, (method, hook) in self.hooks.authors.items():
            if not is_finite(terms[name]):
                raise fault(method, hook, f"{name!r} or its gradient is NaN or infinite.") from None
        return True
