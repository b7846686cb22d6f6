import contextlib
import threading
import time

import pytest
import tensorflow as tf

from scalable_agent_v2 import Config
from scalable_agent_v2.resolve.plans import resolve
from scalable_agent_v2.training.impala.actor import ActingNetwork, Actors
from tests.helpers import world


@pytest.mark.timeout(60)
def test_an_actor_whose_inference_fails_leaves_no_other_waiting(monkeypatch):
    plan = resolve(Config(level_name=world("Match"), num_actors=2))
    acting, second_is_serving = ActingNetwork(plan), threading.Event()
    infer, play = acting.infer, Actors.play

    def fail_once_the_first_waits():
        second_is_serving.set()
        time.sleep(0.3)
        raise ValueError("out of order")

    def failing(step, state):
        with tf.control_dependencies([tf.numpy_function(fail_once_the_first_waits, [], tf.bool)]):
            return infer(tf.nest.map_structure(tf.identity, step), state)

    def first_comes_second(self, index, *arguments):
        assert index == 1 or second_is_serving.wait(30)
        return play(self, index, *arguments)

    monkeypatch.setattr(acting, "infer", failing)
    monkeypatch.setattr(Actors, "play", first_comes_second)
    with contextlib.closing(Actors(plan, acting, threading.Event())) as actors:
        assert actors._infer.callers_serve
        with pytest.raises(tf.errors.InvalidArgumentError, match="out of order"):
            next(actors.deliveries(0))
