"""The default games on several hosts. With `-rP`, pytest shows the closing tables."""

import contextlib
import json
import time
from pathlib import Path

import pytest

from tests.helpers import ended, saved_frames, started, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]
DEFAULT_RUN = "--level_name=sequential", "--seed=11", "--logdir=run"
LEAST = {"minatar/freeway": 35, "minatar/breakout": 5.5, "minatar/space_invaders": 80}


def assert_scores_are_kept(learner):
    print(ended(learner, seconds=3000)[-1000:])
    tasks = json.loads(Path("run/summary.json").read_text())["tasks"]
    assert all(tasks[name]["final_return"] >= least for name, least in LEAST.items()), tasks


def test_on_two_hosts_that_both_learn(hosts):
    flags = *DEFAULT_RUN, "--strategy=multi_worker"
    with contextlib.ExitStack() as stack:
        chief, other = (
            stack.enter_context(started(*flags, prefix=host.prefix, TF_CONFIG=host.tf_config))
            for host in hosts
        )
        assert_scores_are_kept(chief)
        ended(other)


def test_on_actor_hosts_through_a_killed_actor_a_partition_and_a_killed_learner(three_hosts):
    def start(index, *flags):
        flags += (f"--learner_address={three_hosts[0].address}:8000",)
        return started(*flags, prefix=three_hosts[index].prefix, SCALABLE_AGENT_TOKEN="secret")

    def reach(frame, *processes):
        wait_for(lambda: saved_frames() > frame, *processes, seconds=1000)

    learning = "--job_name=learner", "--task=0", "--num_actors=2", *DEFAULT_RUN
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(start(1, "--job_name=actor", "--task=0"))
        with start(0, *learning) as learner:
            with start(2, "--job_name=actor", "--task=1") as doomed:
                reach(1_000_000, learner, first, doomed)
            second = stack.enter_context(start(2, "--job_name=actor", "--task=1"))
            reach(2_000_000, learner, first, second)
            three_hosts[0].set_cable("down")
            time.sleep(10)
            three_hosts[0].set_cable("up")
            reach(max(3_000_000, saved_frames()), learner, first, second)
        with start(0, *learning) as learner:
            assert_scores_are_kept(learner)
        assert [ended(actor, seconds=30).count("plays for") for actor in (first, second)] == [2, 2]
