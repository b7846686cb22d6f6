"""ClonEx's exploration: the heads of earlier tasks play a new task's first episodes."""

from __future__ import annotations

from typing import Any, NamedTuple

from scalable_agent_v2.lazy import tf
from scalable_agent_v2.methods.extension import ExtendedPolicy, PolicyExtension
from scalable_agent_v2.structs import PhaseSoFar, StepOutput


class Trials(NamedTuple):
    task: Any  # That the heads are being tried on.
    totals: Any  # [heads] the sum of the returns of each head's finished episodes,
    episodes: Any  # [heads] and their number.
    playing: Any  # [B] the head of each environment's present episode,
    returns: Any  # [B] and that episode's rewards so far.


class BestHead(PolicyExtension):
    """Each old head plays a whole episode. Then the one with the highest mean return plays."""

    name = "best_head"

    def __init__(self, share: float) -> None:
        self._share = share

    def build(self, policy: ExtendedPolicy) -> None:
        self._heads = policy.num_heads

    def exploration_state(self, environments: int) -> Trials:
        by_head, playing = tf.zeros([self._heads]), tf.zeros([environments], tf.int32)
        return Trials(tf.constant(-1), by_head, by_head, playing, tf.zeros([environments]))

    def exploring_tasks(
        self, step: StepOutput, state: Trials, phase: PhaseSoFar
    ) -> tuple[tf.Tensor, Trials]:
        is_same_task = tf.cast(state.task == phase.task, tf.float32)
        returns = state.returns + step.reward  # A first step has the last episode's last reward.
        finished = (
            tf.one_hot(state.playing, self._heads) * tf.cast(step.is_first, tf.float32)[:, None]
        )
        totals = is_same_task * (state.totals + tf.reduce_sum(finished * returns[:, None], axis=0))
        episodes = is_same_task * (state.episodes + tf.reduce_sum(finished, axis=0))
        chosen = self._next_heads(totals, episodes, phase.is_earlier, step.is_first)
        playing = tf.where(step.is_first, chosen, state.playing)
        trials = Trials(
            phase.task, totals, episodes, playing, tf.where(step.is_first, 0.0, returns)
        )
        is_new = ~tf.gather(phase.is_earlier, phase.task) & tf.reduce_any(phase.is_earlier)
        return tf.where(is_new & (phase.progress < self._share), playing, phase.task), trials

    def _next_heads(self, totals: Any, episodes: Any, is_old: Any, starts: Any) -> tf.Tensor:
        """The environments that start an episode share out the old heads without a score."""
        is_untried = is_old & (episodes == 0)
        count = tf.reduce_sum(tf.cast(is_untried, tf.int32))
        turn = tf.cumsum(tf.cast(starts, tf.int32)) % tf.maximum(count, 1)
        places = tf.cumsum(tf.cast(is_untried, tf.int32))
        untried = tf.reduce_sum(tf.cast(places <= turn[:, None], tf.int32), axis=1)
        means = tf.where(is_old, totals / tf.maximum(episodes, 1.0), -float("inf"))
        return tf.where(count > 0, untried, tf.argmax(means, output_type=tf.int32))
