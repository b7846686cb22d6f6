"""Methods as users write them, right and wrong. `# here` marks the line that a message names."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

import keras
import numpy as np
import tensorflow as tf

from scalable_agent_v2 import Method
from scalable_agent_v2.methods import Clear


class Witness(Method):
    """Logs what its clock shows."""

    def after_update(self, statistics, clock):
        shown = {"left": clock.updates_left, "task": clock.task}
        return {f"{self.told}/{name}": x for name, x in shown.items() if x is not None}


class OfBoundaries(Witness):
    told = "boundaries"


class OfTasks(Witness):
    told = "task"

    def end_phase(self, clock):
        with Path("boundaries.txt").open("a") as file:
            print(clock.frames, clock.task, file=file)


class ForgetAtBoundaries(Method):
    told = "boundaries"

    def build(self, learner):
        self.weights = learner.weights

    def end_phase(self, clock):
        for weight in self.weights:
            weight.assign(0 * weight)


class EveryHook(Method):
    """Its state lies in a list, a dictionary, a Keras layer and a closure."""

    flavour: Literal["Sweet", "sour"] = "sour"
    sizes: tuple[int, ...] = (2, 3)
    limit: float | None = None
    is_on: bool = True

    def build(self, learner):
        self.learner, self.layer = learner, keras.layers.Dense(1)
        self.layer.build((None, learner.num_features))
        self.layer.kernel.assign(tf.ones_like(self.layer.kernel))
        self.start = [tf.Variable(w, trainable=False) for w in learner.weights]
        self.counts = {"steps": tf.Variable(0.0)}
        hidden = tf.Variable(0, dtype=tf.int64)
        self.count = lambda: hidden.assign_add(1)

    def prepare(self, batch):
        return batch._replace(cloning_target=0.5 * batch.cloning_target)

    def losses(self, batch, predicted, terms):
        probe = self.layer(predicted.features[:-1])[..., 0]
        return {"probe": 0.01 * probe**2, "entropy_loss": 2 * terms["entropy_loss"]}

    def penalty(self):
        return {"size": 0.01 * tf.add_n([tf.nn.l2_loss(w) for w in self.learner.weights])}

    def statistics(self, batch, predicted, clock):
        return {
            "value": tf.reduce_sum(predicted.baseline**2),
            "steps": tf.size(predicted.baseline, tf.int64),
        }

    def gradients(self, gradients, statistics):
        return [gradient * (1 + tf.tanh(statistics["value"])) for gradient in gradients]

    def after_update(self, statistics, clock):
        self.counts["steps"].assign_add(statistics["steps"])
        self.count()


class GentleClear(Clear):
    policy_cloning_cost = 0.001


class KeepRecent(Method):
    def replay_keys(self, unrolls, numbers, random):
        return numbers


class RaisesInBuild(Method):
    def build(self, learner):
        self.first = learner.wieghts  # here


class RaisesInAHelper(Method):
    def penalty(self):
        return {"mine": self.helper()}

    def helper(self):
        return 1 / 0  # here


class BranchesInPython(Method):
    def after_update(self, statistics, clock):
        if clock.updates % 10 == 0:  # here
            return {}
        return None


class ScalarLoss(Method):
    def losses(self, batch, predicted, terms):  # here
        return {"mine": tf.reduce_sum(predicted.baseline)}


class VectorPenalty(Method):
    def penalty(self):  # here
        return {"mine": tf.ones(3)}


class BarePenalty(Method):
    def penalty(self):  # here
        return tf.ones(())


class TakenName(Method):
    def penalty(self):  # here
        return {"frames": tf.ones(())}


class DropsAGradient(Method):
    def gradients(self, gradients, statistics):  # here
        return gradients[1:]


class CountsInPython(Method):
    def build(self, learner):
        self.count = 0

    def after_update(self, statistics, clock):  # here
        self.count += 1


class MakesAVariable(Method):
    def penalty(self):  # here
        return {"mine": tf.Variable(1.0)}


class Misspelt(Method):  # here
    def penalties(self):
        return {}


class DrawsItself(Clear):  # here
    def sample(self, count):
        return range(count)


class NotTold(Method):  # here
    def end_phase(self, clock):
        pass


class HalfAnUpdate(Method):
    told = "boundaries"

    def updates_after_phase(self, updates):  # here
        return 0.5


class Idle(Method):  # here
    cost: float = 1.0


class Late(Method):
    """Its subclasses fail once `is_late`, or at a phase's end."""

    def build(self, learner):
        self.weights, self.is_late = learner.weights, tf.Variable(False)

    def after_update(self, statistics, clock):
        self.is_late.assign(clock.updates > 5)

    def poison(self):
        return tf.where(self.is_late, np.nan, 0.0)


class NanPenalty(Late):
    def penalty(self):  # here
        return {"mine": self.poison()}


class NanSlope(Late):
    def losses(self, batch, predicted, terms):  # here
        return {"mine": tf.sqrt(0 * predicted.baseline + tf.cast(~self.is_late, tf.float32))}


class NanGradient(Late):
    def gradients(self, gradients, statistics):  # here
        return [gradient + self.poison() for gradient in gradients]


class NanWeights(Late):
    def after_update(self, statistics, clock):  # here
        super().after_update(statistics, clock)
        self.weights[-1].assign_add([self.poison()])


class FailingOp(Late):
    def penalty(self):
        return {"mine": tf.gather([0.0], 5 * tf.cast(self.is_late, tf.int32))}  # here


class RaisesAtABoundary(Late):
    told = "boundaries"

    def end_phase(self, clock):
        raise KeyError("the door is locked")  # here


class WrongKeys(Method):
    def replay_keys(self, unrolls, numbers, random):  # here
        return numbers if numbers[0] < 50 else unrolls.env_outputs.reward


class Perturb(Method):
    """Draws from a generator with a state, of which each device has its own."""

    def build(self, learner):
        self.weight = learner.weights[0]

    def after_update(self, statistics, clock):
        def perturb():
            self.weight.assign_add(tf.random.normal(self.weight.shape))

        tf.cond(clock.updates % 10 == 0, perturb, lambda: None)
