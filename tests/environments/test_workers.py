"""Environments live on in their workers, within a bound."""

import contextlib
import dataclasses
import threading
from pathlib import Path

import psutil
import pytest

from scalable_agent_v2 import Config
from scalable_agent_v2.environments.workers.handle import Worker
from scalable_agent_v2.environments.workers.process import Assignment
from scalable_agent_v2.resolve.plans import resolve
from tests.helpers import rows, run


def noted(count, megabytes=1):
    return [f"tests.more_habits:Noted(variant={i},megabytes={megabytes})" for i in range(count)]


def made():
    return Path("made.txt").read_text().splitlines()


@pytest.fixture
def worker():
    with contextlib.closing(Worker("a worker", 60, threading.Event())) as own:
        yield own


def test_a_run_makes_each_environment_once_and_pads_with_none():
    settings = {"num_actors": 1, "environments_per_actor": 3, "batch_size": 3, "unroll_length": 2}
    settings |= {"evaluation_episodes": 1, "test_num_episodes": 1, "frames_per_task": 12}
    run(None, 120, tasks=noted(2), rescale_tasks=False, **settings)
    assert len(rows("evaluation")) == 22
    assert len(made()) == 2 * (2 + 3 + 1)  # For the first look, the actor and the evaluator.


def test_a_thousand_switches_and_evaluations_leave_memory_and_files_flat(worker):
    plan, samples = resolve(Config(tasks=noted(4))), []
    tasks, process = list(plan.tasks.values()), psutil.Process(worker.process.pid)
    for switch in range(2020):
        episodes = [1] * (1 + switch % 7) if switch % 2 else None
        worker.reset(
            plan.spec,
            plan.options,
            Assignment(
                [tasks[switch // 2 % 4]] * (len(episodes) if episodes else 5), [switch], episodes
            ),
        )
        worker.step(0)
        if switch in (100, 2019):
            samples.append(
                (process.memory_info().rss, process.num_fds(), psutil.Process().num_fds())
            )
    (memory, *files), (later_memory, *later_files) = samples
    assert files == later_files and later_memory - memory < 1e6


def test_a_worker_above_its_bound_starts_anew_before_another_task(worker):
    plan, sizes = resolve(Config(tasks=noted(8, megabytes=40))), []
    options = dataclasses.replace(plan.options, worker_bytes=150e6)
    for task in plan.tasks.values():
        worker.reset(plan.spec, options, Assignment([task], [0]))
        sizes.append(psutil.Process(worker.process.pid).memory_info().rss)
    processes = {line.split()[1] for line in made()[8:]}
    assert max(sizes) < 150e6 + 45e6 and 1 < len(processes) < 8
