import gymnasium
import numpy as np
import pytest

from scalable_agent_v2.environments.suites import SUITES
from scalable_agent_v2.environments.tasks import EnvironmentOptions, find_task
from scalable_agent_v2.errors import ConfigError

pytest.importorskip("minigrid")

# The rows inside the outer walls, from gym-minigrid 1.0.2 on gym 0.24, which the paper used.
PUBLISHED = [
    ".#..... .#..... .#..... .#..... .#..... .#..... ......G",
    "....... ...#... ...#... ...#... ...#... ...#... ...#..G",
    ".#..... .###### .#..... .#..... .#..... ....... .#....G",
    "...#... ...#... ...#... ...#... ...#... #.##### ......G",
    "....... ######. .#...#. .#...#. .#...#. .#...#. .#...#G",
    "...#.#. ...#... .....#. ...#.#. ...#.#. ######. ...#.#G",
    ".~..... .~..... .~..... .~..... .~..... .~..... ......G",
    "....... ...~... ...~... ...~... ...~... ...~... ...~..G",
    ".~..... .~~~~~~ .~..... .~..... .~..... ....... .~....G",
    "...~... ...~... ...~... ...~... ...~... ~.~~~~~ ......G",
]
SYMBOLS = {None: ".", "wall": "#", "lava": "~", "goal": "G"}


def make(name):
    task = find_task(name)
    return task.adapter.make(task, EnvironmentOptions())


@pytest.mark.parametrize("name, published", [*zip(SUITES["crossings"], PUBLISHED, strict=True)])
def test_every_episode_has_the_papers_layout(name, published):
    crossing = make(name)
    for seed in (1, 2, None):
        crossing.reset(seed=seed)
        cells = [[crossing.grid.get(x, y) for x in range(1, 8)] for y in range(1, 8)]
        rows = ["".join(SYMBOLS[getattr(cell, "type", None)] for cell in row) for row in cells]
        assert " ".join(rows) == published


@pytest.mark.parametrize("level", ["SimpleCrossingS9N3", "LavaCrossingS9N1"])
def test_remembered_views_are_those_of_plain_minigrid(level):
    ours, plain = make(f"crossing/{level}(layout=861)"), gymnasium.make(f"MiniGrid-{level}-v0")
    label_of_plane, endings = np.array([0, 1, 2, 9, 8]), set()
    view, seen = ours.reset()[0], plain.reset(seed=861)[0]
    for action in np.random.RandomState(0).choice(3, 5000, p=[0.2, 0.2, 0.6]):
        assert (view.sum(-1) == 1).all()
        np.testing.assert_array_equal(label_of_plane[view.argmax(-1)], seen["image"][..., 0])
        view[:] = False  # Whoever gets a view may write on it.
        (view, *outcome, info), (seen, *expected, _) = ours.step(action), plain.step(action)
        assert outcome == expected
        assert info["success"] == (tuple(plain.unwrapped.agent_pos) == (7, 7))
        if any(outcome[1:]):
            endings.add(info["success"])
            view, seen = ours.reset()[0], plain.reset(seed=861)[0]
    assert endings == {True, False}


def test_a_crossing_is_found_as_users_type_it_and_a_wrong_one_is_refused():
    typed = "Crossing/MiniGrid-lavacrossingS9N2-v0(layout=860)"
    assert find_task(typed).name == SUITES["crossings"][8]
    with pytest.raises(ConfigError, match="Did you mean LavaCrossingS9N"):
        find_task("crossing/LavaCrossing")
    with pytest.raises(ConfigError, match="whole number"):
        make("crossing/LavaCrossingS9N1(layout=-1)")
