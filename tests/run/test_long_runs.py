"""Nothing may grow once the replay is full. `benchmarks/soak.py` also watches native memory."""

import gc
import sys
import tracemalloc

import pytest
from tensorflow.python.framework.func_graph import FuncGraph

from scalable_agent_v2.acting.evaluation import Evaluator
from tests import worlds
from tests.helpers import run

PHASE, WARM_PHASES, WATCHED_PHASES = 1280, 2, 5
SMALL_REPLAY = {"replay_capacity_frames": 1000}
SMALL_CLEAR = "clear(replay_capacity_frames=1000)"
OFF_POLICY = {"updates_per_step": 0.04, "warmup_frames": 200}


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"agent": "impala", "environments_per_actor": 4, "num_actors": 2, "method": SMALL_CLEAR},
        {"agent": "a2c"},
        {"agent": "dqn", "replay": "proportional", **SMALL_REPLAY, **OFF_POLICY},
        {"agent": "td3", "replay": "generative", **OFF_POLICY},
    ],
    ids=lambda settings: settings["agent"],
)
def test_memory_and_traces_stay_flat_across_switches_evaluations_and_saves(settings, monkeypatch):
    graphs, samples = [], []
    new_graph, start = FuncGraph.__init__, Evaluator.start

    def count_graph(self, name, *arguments, **options):
        graphs.append(name)
        new_graph(self, name, *arguments, **options)

    def sample(self, frames, occasion):
        if frames >= WARM_PHASES * PHASE:
            tracemalloc.start()
            gc.collect()
            sys._clear_type_cache()  # It is bounded, but takes long to fill.
            samples.append((len(graphs), tracemalloc.get_traced_memory()[0]))
        return start(self, frames, occasion)

    monkeypatch.setattr(FuncGraph, "__init__", count_graph)
    monkeypatch.setattr(Evaluator, "start", sample)
    continuous = settings["agent"] == "td3"
    tasks = {f"{n}": lambda n=n: worlds.Count(n, continuous=continuous) for n in (3, 7)}
    try:
        frames = (WARM_PHASES + WATCHED_PHASES) * PHASE
        run(None, frames, tasks=tasks, frames_per_task=PHASE, checkpoint_seconds=0.2, **settings)
    finally:
        tracemalloc.stop()
    traces, held = zip(*samples, strict=True)
    assert len(traces) == WATCHED_PHASES + 1 and traces[0] == traces[-1] > 0
    # The first watched phase replaces objects that are older than the watch.
    assert (held[-1] - held[1]) / ((WATCHED_PHASES - 1) * PHASE) < 12  # Bytes a frame.
