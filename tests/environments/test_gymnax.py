import contextlib
import functools
from threading import Event
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

from scalable_agent_v2 import Config
from scalable_agent_v2.acting.evaluation import Evaluator
from scalable_agent_v2.acting.player import Player
from scalable_agent_v2.acting.stages import WorkerStage
from scalable_agent_v2.environments.batches import make_batch
from scalable_agent_v2.environments.tasks import EnvironmentOptions, find_task
from scalable_agent_v2.errors import ConfigError, Stopped, TaskError
from scalable_agent_v2.resolve.plans import resolve
from tests.helpers import final_return, rows, run
from tests.policies import Counting

pytest.importorskip("gymnax")
pytestmark = pytest.mark.slow
OWN = "gymnax/tests.jax_worlds:Countdown"


def players(tasks, shows_endings=False):
    settings = {"agent": "a2c", "environments_per_actor": 2, "unroll_length": 5}
    plan = resolve(Config(tasks=tasks, level_name="simultaneous", task_aware="input", **settings))
    make = functools.partial(Player, plan, plan.make_policy(), Event(), shows_endings=shows_endings)
    yield make()
    with mock.patch("scalable_agent_v2.acting.player.make_stage", WorkerStage):
        yield make()


@pytest.mark.parametrize("shows_endings", [False, True])
def test_the_graph_and_a_worker_play_the_steps_that_are_worked_out_by_hand(shows_endings):
    results = []
    tasks = {"a": f"{OWN}(pay=2)", "b": f"{OWN}(ends=True,actions=3)"}
    for player in players(tasks, shows_endings):
        with contextlib.closing(player):
            results.append([player.play(0), player.play(10)])
    for compiled, hosted in zip(*results, strict=True):
        steps = compiled.unrolls.env_outputs  # XLA draws other actions from the same seed.
        tf.nest.map_structure(np.testing.assert_allclose, steps, hosted.unrolls.env_outputs)
        chosen = compiled.unrolls.agent_outputs.action
        assert np.all(tf.gather(steps.observation[-1][:-1], chosen, batch_dims=2)), "Illegal."
        assert (compiled.frames, compiled.episodes) == (hosted.frames, hosted.episodes)
    steps, episodes = results[0][0].unrolls.env_outputs, results[0][0].episodes
    limited, ending = steps.observation[0].numpy()[..., 0].T.tolist()
    assert limited == [0, 1, 2, 3, 0, 1] and steps.reward.numpy()[:, 0].tolist() == [
        0,
        2,
        2,
        2,
        0,
        2,
    ]
    assert steps.is_last.numpy()[:, 0].tolist() == [0, 0, 0, 1, 0, 0]
    assert ending == ([0, 1, 2, 0, 1, 2] if shows_endings else [0, 1, 0, 1, 0, 1])
    assert [(x.raw_return, x.frames) for x in episodes] == [(2, 2), (6, 3), (2, 2)]


def test_a_reward_that_is_not_finite_names_its_task():
    plan = resolve(Config(level_name=f"{OWN}(pay=1e39)", agent="a2c"))
    with pytest.raises(TaskError, match="Countdown.*NaN or infinity"):
        next(players([plan.config.level_name, OWN])).play(0)


def evaluate(tasks, stop=None, **settings):
    plan = resolve(Config(tasks=tasks, normalize_observations=False, **settings))
    with contextlib.closing(
        Evaluator(plan, plan.options, Counting(), stop or Event())
    ) as evaluator:
        played = evaluator.start(0, "ordinary").result()
    return {name: [(x.raw_return, x.frames, x.capped) for x in own] for name, own in played.items()}


@pytest.mark.parametrize("episodes", [1, 70])
@pytest.mark.parametrize("in_graph", [True, False])
def test_an_evaluation_plays_the_episodes_that_are_worked_out_by_hand(in_graph, episodes):
    tasks = {"limited": f"{OWN}(pay=2)", "ending": f"{OWN}(ends=True)"}
    tasks |= {"long": f"{OWN}(max_steps_in_episode=450)", "cut": f"{OWN}(max_steps_in_episode=999)"}
    with mock.patch("scalable_agent_v2.acting.evaluation.step_in_graph", lambda _: in_graph):
        played = evaluate(tasks, evaluation_episodes=episodes, max_episode_frames=450)
    expected = {"limited": (6, 3, False), "ending": (2, 2, False)}
    expected |= {"long": (450, 450, False), "cut": (450, 450, True)}
    assert played == {name: [episode] * episodes for name, episode in expected.items()}


def test_an_evaluation_in_the_graph_can_be_stopped_and_refuses_what_is_not_finite():
    (stop := Event()).set()
    with pytest.raises(Stopped):
        evaluate({"a": OWN, "b": f"{OWN}(pay=2)"}, stop)
    with pytest.raises(TaskError, match="b.*NaN or infinity"):
        evaluate({"a": OWN, "b": f"{OWN}(pay=1e39)"}, rescale_tasks=False)


def test_ppo_learns_cartpole():
    assert final_return(None, level_name="gymnax/cartpole-v1", agent="ppo") > 450


@pytest.mark.parametrize(
    "agent, method, tasks",
    [
        ("impala", "clear", "gymnax"),
        ("ppo", "ewc", "gymnax"),
        ("td3", "clear", "gymnax/Pendulum-v1,gymnax/Pendulum-v1(g=5)"),
    ],
)
def test_a_sequence_trains_with_a_method_and_goes_on(agent, method, tasks):
    settings = {"agent": agent, "method": method, "tasks": tasks, "frames_per_task": 1280}
    settings |= {"evaluation_episodes": 2, "test_num_episodes": 2, "max_episode_frames": 50}
    run(None, 1280, **settings)
    results = run(None, 3840, **settings)
    assert len(rows("evaluation")) == 4 * len(results) and rows("training")[-1]["frames"] >= 3840


def test_the_games_take_minatars_preset_and_show_its_planes():
    plan = resolve(Config(tasks="gymnax"))
    assert plan.config.optimizer == "muon" and plan.spec.actions.counts == (6,)
    assert [(each.shape, each.dtype) for each in plan.spec.inputs] == [((10, 10, 7), "uint8")]


def test_what_cartpole_derives_from_its_length_follows_it():
    batch = make_batch(find_task("gymnax/CartPole-v1(length=1.0)"), EnvironmentOptions(), 1)
    assert batch._game._parameters.polemass_length == pytest.approx(0.1)


@pytest.mark.parametrize(
    "name, advice",
    [("gymnax/CartPol-v1", "CartPole-v1"), (OWN.removeprefix("gymnax/"), "Name it gymnax/")],
)
def test_a_wrong_name_gets_advice(name, advice):
    with pytest.raises(ConfigError, match=advice):
        resolve(Config(level_name=name))
