"""A user's method steers the replay: what is drawn, what is stored, and a batch of the past."""

import numpy as np
import pytest
import tensorflow as tf

from scalable_agent_v2 import Method
from scalable_agent_v2.errors import ConfigError, RunError
from scalable_agent_v2.methods import Replay
from tests.agents.test_learning import IMPALA
from tests.helpers import PAIR, ROOT, rows, run, weights, world
from tests.methods.test_seam import SMALL, TINY

DQN = TINY | {"agent": "dqn", "warmup_frames": 0, "batch_size": 8, "n_step": 1}
slow = pytest.mark.slow


class Totals(Method):
    """A subclass's statistics are added up over the run, and `totals` reads them."""

    names = ()

    def build(self, learner):
        self.learner = learner
        self.sums = {name: tf.Variable(0.0, trainable=False) for name in self.names}

    def after_update(self, statistics, clock):
        for name, total in self.sums.items():
            total.assign_add(statistics[name])


def totals(logdir="run"):
    return {k.rpartition("/")[2]: x for k, x in weights(logdir).items() if "/sums/" in k}


def variants_in(batch):
    """[B]. The last number of Match's observation is its variant."""
    return batch.unrolls.env_outputs.observation[0][0, :, -1]


class Checksum(Totals):
    names = "replayed", "wrong"

    def stored_fields(self, batch):
        return {"cue": self.cue_of(batch), "is_there": batch.has_action | True}

    def statistics(self, batch, predicted, clock):
        is_wrong = (batch.stored["cue"] != self.cue_of(batch)) | ~batch.stored["is_there"]
        return {
            "replayed": tf.reduce_sum(batch.is_replayed),
            "wrong": tf.math.count_nonzero(is_wrong),
        }

    def cue_of(self, batch):
        return tf.argmax(batch.unrolls.env_outputs.observation[0][:-1], axis=-1)


class PastOnly(Totals, Replay):
    told, replay_ratio, past_batch_size = "task", 0.0, 6
    names = "own_replayed", "past_in_phase_1", "past_in_phase_2", "present_task"

    def past_losses(self, past, predicted):
        return {"one": tf.ones_like(predicted.baseline)}

    def statistics(self, batch, predicted, clock):
        is_past, task = batch.past.is_replayed, tf.cast(clock.task, tf.float32)
        is_present = tf.cast(variants_in(batch.past) == task, tf.float32)
        counts = batch.is_replayed, is_past * (1 - task), is_past * task, is_past * is_present
        return dict(zip(self.names, map(tf.reduce_sum, counts), strict=True))


class RowCounts(Totals):
    names = "updates", "fresh", "replayed"

    def statistics(self, batch, predicted, clock):
        replayed = tf.reduce_sum(batch.is_replayed)
        counts = tf.constant(1.0), batch.ages.shape[0] - replayed, replayed
        return dict(zip(self.names, counts, strict=True))

    def replay_priorities(self, batch, predicted, terms):
        return tf.ones(batch.ages.shape)


class OldestOnly(Totals):
    names = "replayed", "of_second_task"

    def replay_draw(self, contents, count, random):
        assert contents.tasks is None and contents.priorities is None
        return np.full(count, contents.numbers.argmin())

    def statistics(self, batch, predicted, clock):
        counts = batch.is_replayed, batch.is_replayed * variants_in(batch)
        return dict(zip(self.names, map(tf.reduce_sum, counts), strict=True))


class FavourFirstTask(OldestOnly):
    replay_draw = Method.replay_draw

    def replay_priorities(self, batch, predicted, terms):
        return 1 - variants_in(batch)


class RewardedShare(Totals):
    names = "replayed", "rewarded"

    def statistics(self, batch, predicted, clock):
        is_rewarded = tf.sign(tf.reduce_max(batch.unrolls.env_outputs.reward[1:], axis=0))
        counts = batch.is_replayed, batch.is_replayed * is_rewarded
        return dict(zip(self.names, map(tf.reduce_sum, counts), strict=True))


@pytest.mark.parametrize("settings", [SMALL, DQN], ids=["impala", "dqn"])
def test_a_stored_field_comes_back_with_its_own_unroll_across_a_resume(settings):
    for frames in (320, 640):
        run(None, frames, method=Checksum(), **settings)
    assert totals()["replayed"] >= 80 and totals()["wrong"] == 0
    assert min(rows("training")[-1]["replay_shares"].values()) > 0.2


@slow
def test_a_branch_cannot_invent_a_field_for_its_parents_unrolls():
    run(None, 320, "plain", method="replay", **SMALL)
    with pytest.raises(RunError, match="stored with the fields {}"):
        run(None, 640, "wrong", branch_from="plain", method=Checksum())
    run(None, 320, "parent", method=Checksum(), **SMALL)
    run(None, 640, branch_from="parent", method="clear")
    assert rows("training")[-1]["value_cloning_loss"] < 1


@pytest.mark.parametrize(
    "settings",
    [SMALL, TINY | {"agent": "ppo", "epochs": 1, "minibatches": 2}, pytest.param(DQN, marks=slow)],
    ids=["impala", "ppo", "dqn"],
)
def test_the_extra_batch_holds_earlier_phases_alone_and_costs_no_fresh_row(settings):
    for frames in (480, 640):
        run(None, frames, method=PastOnly(), normalize_observations=False, **settings)
    found = totals()
    assert found.pop("past_in_phase_2") >= 60 and not any(found.values())
    first, *_, last = (row["one"] for row in rows("training"))
    assert first == 0 and last == (1 if "agent" in settings else 32)  # IMPALA's are sums.


@pytest.mark.parametrize(
    ("settings", "keeps_fresh", "fresh", "replayed"),
    [
        (SMALL, True, 8, 3),
        pytest.param(SMALL, False, 6, 2, marks=slow),
        pytest.param(DQN | {"replay": "proportional"}, True, 8, 3, marks=slow),
    ],
)
def test_anchor_adds_its_replayed_rows_to_a_whole_batch(settings, keeps_fresh, fresh, replayed):
    method = f"anchor(replay_ratio=0.25,keeps_fresh={keeps_fresh})", RowCounts()
    run(None, 320, method=method, **settings | {"batch_size": 8})
    updates = (found := totals())["updates"]
    assert (found["fresh"] / updates, found["replayed"] / updates) == (fresh, replayed)


@pytest.mark.parametrize("settings", [SMALL, pytest.param(DQN, marks=slow)], ids=["impala", "dqn"])
def test_a_method_chooses_what_is_replayed(settings):
    run(None, 640, method=["replay(replay_capacity_frames=1000)", OldestOnly()], **settings)
    assert totals()["replayed"] >= 80 and totals()["of_second_task"] == 0


@pytest.mark.parametrize("settings", [SMALL, pytest.param(DQN, marks=slow)], ids=["impala", "dqn"])
def test_an_unroll_of_priority_zero_is_not_replayed_after_a_resume_either(settings):
    method = ["replay(replay_ratio=0.875,replay_capacity_frames=1e4)", FavourFirstTask()]
    for frames in (640, 800):
        run(None, frames, method=method, **settings)
    assert totals()["replayed"] > 100 and totals()["of_second_task"] == 0
    assert rows("training")[-1]["replay_shares"][PAIR[1]] > 0.3


@pytest.mark.slow
def test_the_example_replays_rare_surprises_far_more_often():
    def share(alpha):
        method = [f"examples.prioritized_unrolls:Prioritize(alpha={alpha})", RewardedShare()]
        settings = SMALL | {"tasks": None, "frames_per_task": None, "batch_size": 32}
        run("Lottery", 16_000, f"{alpha}", method=["replay(replay_ratio=0.9)", *method], **settings)
        return totals(f"{alpha}")["rewarded"] / totals(f"{alpha}")["replayed"]

    assert share(0) < 0.15 and share(1) > 0.3  # 8% of unrolls have a reward.


@pytest.mark.slow
def test_the_example_holds_old_features_still():
    def drift(cost):
        method = f"examples.stored_features:HoldFeatures(cost={cost})"
        settings = IMPALA | {"frames_per_task": 3000, "evaluations_per_phase": 0}
        run(None, 6000, f"{cost}", tasks=PAIR, method=method, **settings)
        return rows("training", f"{cost}")[-1]["feature_drift"] / cost

    assert drift(100) < drift(1e-6) / 10


@pytest.mark.parametrize("name", ["auxiliary_head", "prioritized_unrolls", "stored_features"])
def test_an_example_is_short(name):
    assert len((ROOT / f"examples/{name}.py").read_text().splitlines()) < 40


class NegativePriority(Method):
    def replay_priorities(self, batch, predicted, terms):
        return -tf.ones(batch.ages.shape)


class DrawsTooFew(Method):
    def replay_draw(self, contents, count, random):
        return [0]


class FieldByRow(Method):
    def stored_fields(self, batch):
        return {"mine": batch.is_replayed}


class PastUntold(Replay):
    past_batch_size = 4


@pytest.mark.parametrize(
    "method, error, words",
    [
        pytest.param(NegativePriority, RunError, "a priority is negative", marks=slow),
        pytest.param(DrawsTooFew, RunError, "must return 4 integers", marks=slow),
        (FieldByRow, ConfigError, r"'mine' has shape \(2,\)"),
        (PastUntold, ConfigError, "told ="),
    ],
)
def test_a_wrong_use_is_named(method, error, words):
    with pytest.raises(error, match=f"{method.__name__}.*{words}"):
        run(None, 640, method=method(), **SMALL | {"tasks": [world("Match"), PAIR[1]]})
