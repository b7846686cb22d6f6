"""Modules: their model of first observations, when they switch, and what they keep."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from scalable_agent_v2 import Config, load_policy
from scalable_agent_v2.environments.engines.minatar import MinAtar
from scalable_agent_v2.environments.suites import MINATAR_GAMES
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.methods.module_store import VARIANCE_FLOOR
from scalable_agent_v2.report import write_report
from scalable_agent_v2.resolve.plans import resolve
from scalable_agent_v2.storage.folder import RunFolder
from tests.agents.test_learning import IMPALA
from tests.helpers import PAIR, rows, run, weights, world
from tests.methods.test_ewc import flat
from tests.pinned import LENGTH, ROWS, fixed_learner
from tests.trained.test_taking_it_away import exported

slow = pytest.mark.slow
QUICK = {"learning_rate": 0.003, "reward_scale": 1, "unroll_length": 4}


class Rig:
    """A learner, and updates whose unrolls begin with the given starts."""

    def __init__(self, given=None, method="modules(tau=1)", **settings):
        self.learner, self.batch, self.clock = fixed_learner(given, method=method, **settings)
        self.store = self.learner.view.modules
        self._update = tf.function(lambda batch, clock: self.learner.update(batch, 0.01, clock))

    def see(self, starts, times=1, new_frames=1):
        """Returns the live module, from 1, and the number in use."""
        (blank,) = (steps := self.batch.unrolls.env_outputs).observation
        seen, is_first = np.zeros_like(blank), np.zeros((LENGTH + 1, ROWS), bool)
        seen[1, : len(starts)], is_first[1, : len(starts)] = starts, True
        is_first[-1] = True  # These open the next unrolls, and must not count here.
        steps = steps._replace(observation=(seen,), is_first=is_first)
        batch = self.batch._replace(unrolls=self.batch.unrolls._replace(env_outputs=steps))
        for _ in range(times):
            self.clock = self.clock._replace(frames=self.clock.frames + new_frames)
            metrics = self._update(*tf.nest.map_structure(tf.constant, (batch, self.clock)))
        return int(metrics["live_module"]), int(metrics["modules"])

    def stored(self, module):
        named = self.learner.policy.named_variables
        return flat(
            [named[f"modules/weights/{x}"][module] for x in self.learner.policy.named_weights]
        )


def cues(variant, count=ROWS):
    return np.c_[np.eye(4)[np.arange(count) % 4], np.full(count, variant)]


def test_the_likeliest_module_is_that_of_scipys_gaussians():
    store, random = Rig().store, np.random.default_rng(0)
    samples = [random.normal(random.normal(size=5), random.random(5), (60, 5)) for _ in range(3)]
    for module, own in enumerate(samples):
        store.live.assign(module)
        for part in np.split(np.float32(own), [7, 7, 40]):
            store.add_starts(np.float32(len(part)), part.sum(0), np.square(part).sum(0))
    starts = np.float32(random.normal(size=(200, 5)))
    models = [stats.norm(x.mean(0), np.sqrt(x.var(0) + VARIANCE_FLOOR)) for x in samples]
    expected = np.argmax([model.logpdf(starts).sum(1) for model in models], axis=0)
    assert len(set(expected)) == 3 == store.num_used
    assert_array_equal(store.likeliest(starts)[0], expected)


def test_a_task_finds_its_module_again_and_the_others_stay_equal_to_the_bit():
    rig, known = Rig(optimizer="muon", num_modules=3), {}
    for place, variant in enumerate([0, 1, 2, 1, 0]):
        assert rig.see(cues(variant)) == (variant + 1, min(place + 1, 3))
        if variant in known:
            assert_allclose(flat(rig.learner.policy.weights), known[variant], atol=1e-6)
        rig.see(cues(variant), times=4)
        for other in known.keys() - {variant}:
            assert_array_equal(rig.stored(other), known[other])
        known[variant] = rig.stored(variant)
        assert_allclose(known[variant], flat(rig.learner.policy.weights), atol=1e-6)
    assert len({own.tobytes() for own in known.values()}) == 3
    assert rig.see(cues(3)) == (3, 3)  # There is no room, so it shares the nearest.

    step = tf.nest.map_structure(lambda x: x[0], rig.batch.unrolls.env_outputs)
    variants, policy = np.arange(ROWS) % 3, rig.learner.policy.for_playing()
    first = step._replace(is_first=tf.ones(ROWS, bool), observation=(np.float32(cues(variants)),))
    _, state = policy.act(first, policy.initial_state(ROWS), [0, 0])
    played, state = policy.act(step._replace(is_first=tf.zeros(ROWS, bool)), state, [0, 0])
    assert_array_equal(state[0], variants)
    for variant in range(3):
        rig.store.load(np.int64(variant))
        alone = rig.learner.policy.infer(step, ())[0]
        assert_array_equal(played.policy[variant::3], alone[variant::3])


def test_the_stored_weights_are_an_average_that_spans_a_tenth_of_the_updates_at_first():
    rig, expected = Rig(method="modules(tau=0.5)"), 0
    for update in range(15):
        rig.see(cues(0))
        rate = max(10 / (update + 10), 0.5)
        expected += rate * (flat(rig.learner.policy.weights) - expected)
    rig.store.load(np.int64(0))
    assert_allclose(flat(rig.learner.policy.weights), expected, atol=1e-6)


def test_strays_add_no_module_and_a_slow_change_is_rolled_back():
    rig = Rig()
    assert rig.see(cues(0), times=4) == (1, 1)
    for _ in range(3):
        assert rig.see(cues(1, 7)) == (1, 1) == rig.see(cues(0))
    before = rig.stored(0)
    assert rig.see(cues(1, 1), times=7) == (1, 1) == rig.see(cues(0, 0))
    assert rig.see(cues(1, 1)) == (2, 2)
    untrained = rig.stored(1)
    rig.see(cues(1), times=3, new_frames=0)  # As PPO's further passes over the same unrolls.
    assert_array_equal(flat(rig.learner.policy.weights), untrained)
    assert rig.see(cues(0)) == (1, 2)
    assert_allclose(flat(rig.learner.policy.weights), before, atol=1e-6)


def test_another_module_must_lead_the_live_one():
    rig = Rig()
    rig.see(cues(0), times=4)
    assert rig.see(np.r_[cues(0, 4), cues(1, 4)], times=3) == (1, 1) == rig.see(cues(0))
    assert rig.see(np.r_[cues(0, 2), cues(1, 6)]) == (1, 1) == rig.see(cues(1, 3))
    assert rig.see(cues(1, 1)) == (2, 2)


def test_a_tasks_rare_starts_become_known_but_a_boundarys_do_not():
    rig = Rig()
    rig.see(cues(0), times=32)
    rig.see(np.r_[cues(0, 6), cues(1, 2)])  # Too many, beside 256.
    assert rig.store.counts.numpy()[0] == 262
    rig.see(np.r_[cues(0, 7), cues(1, 1)])
    assert rig.store.counts.numpy()[0] == 270
    assert rig.see(cues(1)) == (2, 2)

    rig.see(cues(1), times=31)
    rig.see(np.r_[cues(1, 7), cues(2, 1)], times=20)
    assert rig.see(cues(2), times=3) == (2, 2)


@pytest.mark.parametrize(
    "task, setting, is_warm",
    [
        (PAIR[0], "", False),
        (PAIR[0], "warm_start=true", True),
        (world("LargePicture"), "", True),
        pytest.param(world("LargePicture"), "warm_start=false", False, marks=slow),
        pytest.param("minatar/breakout", "", False, marks=slow),
    ],
)
def test_a_new_module_copies_the_last_on_pixels(task, setting, is_warm):
    rig = Rig(Config(tasks=[task]), f"modules({setting})")
    (seen,) = rig.batch.unrolls.env_outputs.observation
    starts = np.ones(seen.shape[1:]) * (80 if rig.store.has_pixels else 1)
    for place in range(3):
        assert rig.see(place * starts) == (place + 1, place + 1)
        if place:
            assert np.allclose(rig.stored(place), rig.stored(place - 1), atol=1e-6) == is_warm
        rig.see(place * starts, times=4)
    first = rig.stored(0)
    assert rig.see(0 * starts) == (1, 3)
    assert_allclose(flat(rig.learner.policy.weights), first, atol=1e-6)


@slow
def test_replayed_unrolls_have_no_vote():
    rig = Rig(method="modules,clear")
    assert rig.see(np.r_[cues(0, 4), cues(1, 4)], times=20) == (1, 1)
    assert rig.see(cues(1), times=2) == (2, 2)


@pytest.mark.parametrize("seed", [0, *(pytest.param(x, marks=slow) for x in range(1, 6))])
def test_each_of_minatars_games_gets_one_module_in_any_order(seed):
    def starts(game):
        own = np.array([game.reset(seed=int(x))[0] for x in random.integers(2**30, size=ROWS)])
        return np.pad(own, [(0, 0)] * 3 + [(0, 10 - own.shape[-1])])

    rig = Rig(Config(tasks=[f"minatar/{name}" for name in MINATAR_GAMES]))
    random = np.random.default_rng(seed)
    games = [MinAtar(name) for name in random.permutation(MINATAR_GAMES)]
    for place in [*range(5), *random.permutation(5)]:
        assert {rig.see(starts(games[place]))[0] for _ in range(8)} == {place + 1}


def two_phases(tasks, logdir="run", **settings):
    settings = IMPALA | {"frames_per_task": 8000, "test_num_episodes": 200} | settings
    return [x["final_return"] for x in run(None, 16_000, logdir, tasks=tasks, **settings).values()]


@pytest.mark.slow
def test_modules_keep_what_one_network_loses_and_can_be_taken_away(tmp_path):
    assert min(two_phases(PAIR, method="modules")) > 0.9
    assert two_phases(PAIR, "control", method="none")[0] < 0.5
    ours, control = (RunFolder(tmp_path / name).read_summary() for name in ("run", "control"))
    assert (ours["told"], ours["parameters"]) == ("nothing", 2 * control["parameters"])
    page = write_report(tmp_path / "run").read_text()
    assert f"{ours['parameters']:,}" in page and ours["state_bytes"] > 4 * ours["parameters"]
    costs = pd.read_csv(tmp_path / "run/conditions.csv").iloc[0]
    assert all(costs[key] == ours[key] for key in ("told", "parameters", "state_bytes", "seconds"))
    model, policy = exported(), load_policy("run")
    for variant, name in enumerate(PAIR):
        policy.reset()
        policy.act(cue := np.float32(cues(variant)[1]))
        assert policy.parameters.argmax() == 1 + variant
        assert_allclose(model.tasks[name](cue[None])["parameters"][0], policy.parameters, atol=1e-5)


@slow
@pytest.mark.parametrize(
    "settings", [QUICK | {"core": "lstm"}, QUICK | {"agent": "a2c"}, {"agent": "ppo"}]
)
def test_modules_serve_every_actor_critic(settings):
    results = run(None, 40_000, tasks=PAIR, method="modules", frames_per_task=20_000, **settings)
    assert min(own["final_return"] for own in results.values()) > 0.8
    assert rows("training")[-1]["modules"] == 2


@slow
def test_tasks_that_look_alike_share_a_module_and_forget():
    alike = world("Lookalike"), world("Lookalike(variant=1)")
    assert sum(two_phases(alike, method="modules")) < 1.2
    assert rows("training")[-1]["modules"] == 1


@slow
@pytest.mark.parametrize("flag", ["init_from", "branch_from"])
@pytest.mark.parametrize("first, then", [("modules", "none"), ("none", "modules"), ["modules"] * 2])
def test_a_run_begins_from_one_with_or_without_modules(first, then, flag, caplog):
    two_phases(PAIR, "first", method=first, num_modules=3 if first == "modules" else None)
    settings = {flag: "first", "tasks": PAIR, "method": then, **IMPALA, "learning_rate": 0}
    results = run(None, 16_500, frames_per_task=8000, **settings)
    assert ("only the one that was trained last" in caplog.text) == (then == "none")
    if first == then:
        assert min(own["final_return"] for own in results.values()) > 0.9
        return
    own = weights()
    name = "policy/policy_head/linear/kernel"
    live = own[name] if then == "none" else own[name.replace("/", "/modules/weights/", 1)][0]
    assert any(np.array_equal(x, weights("first")[name]) for x in (live, own[name]))


@pytest.mark.parametrize(
    "settings, advice",
    [
        ({"method": "modules", "level_name": "simultaneous"}, "all tasks at once"),
        ({"method": "modules,packnet"}, "modules or --task_aware=masks"),
        ({"method": "clear", "num_modules": 4}, "needs --method=modules"),
    ],
)
def test_what_modules_cannot_do_is_refused(settings, advice):
    with pytest.raises(ConfigError, match=advice):
        resolve(Config(tasks=PAIR, **settings))


def signposts(*signs):
    return [world(f"Signpost(sign={sign},answer={place % 2})") for place, sign in enumerate(signs)]


@pytest.mark.slow
def test_starts_that_differ_a_little_are_told_apart_and_those_that_do_not_are_reported(capsys):
    tasks, settings = signposts(100, 135, 140.0, 140), IMPALA | {"frames_per_task": 2560}
    results = run(None, 10_240, tasks=tasks, method="modules(tolerance=2)", **settings)
    assert min(results[task]["final_return"] for task in tasks[:2]) > 0.9
    note = f"These tasks share one module: {tasks[2]}, {tasks[3]}"
    assert RunFolder(Path("run")).read_summary()["notes"] == [note]
    assert note in capsys.readouterr().out and note in write_report(Path("run")).read_text()


@slow
def test_each_of_forty_tasks_gets_a_module():
    tasks = signposts(*np.arange(40) / 4)
    results = run(None, 40 * 2560, tasks=tasks, method="modules", frames_per_task=2560, **IMPALA)
    assert min(own["final_return"] for own in results.values()) > 0.8
    assert "notes" not in RunFolder(Path("run")).read_summary()


@pytest.mark.slow
def test_the_export_of_a_drifting_task_plays_the_module_of_its_last_frame():
    tasks = ["d=" + world("Signpost(sign=0.0..3.0,answer=0..1)")]
    settings = IMPALA | {"frames_per_task": 8000, "num_modules": 64, "level_name": "sequential"}
    run(None, 8000, tasks=tasks, method="modules", **settings | {"evaluations_per_phase": 0})
    assert rows("training")[-1]["modules"] > 1
    (policy := load_policy("run")).act(last := np.float32([3, 1]))
    model = exported()
    assert_allclose(model.act(last[None])["parameters"][0], policy.parameters, atol=1e-5)
