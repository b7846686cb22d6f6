"""ViZDoom scenarios, played with DeepMind Lab's nine actions."""

import contextlib
import tempfile
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import vizdoom
from vizdoom import Button, GameVariable

from scalable_agent_v2.environments.scratch import use_scratch_folder
from scalable_agent_v2.environments.tasks import EnvironmentOptions, Task
from scalable_agent_v2.environments.wrappers import BONUS

_ACTIONS = (
    [Button.MOVE_FORWARD],
    [Button.MOVE_BACKWARD],
    [Button.MOVE_LEFT],
    [Button.MOVE_RIGHT],
    [Button.TURN_LEFT],
    [Button.TURN_RIGHT],
    [Button.TURN_LEFT, Button.MOVE_FORWARD],
    [Button.TURN_RIGHT, Button.MOVE_FORWARD],
    [Button.ATTACK],
)
_BUTTONS = list(dict.fromkeys(button for action in _ACTIONS for button in action))
_PRESSES = [[button in action for button in _BUTTONS] for action in _ACTIONS]
# The scenario pays for a medkit only with a later death, hundreds of frames away.
_BONUS_FOR_HEALING = {"health_gathering": 100.0}


def make(task: Task, options: EnvironmentOptions, render: bool = False) -> gymnasium.Env[Any, Any]:
    use_scratch_folder()
    return Doom(task.level, options.num_action_repeats, options.former_rules, **task.kwargs)


class Doom(gymnasium.Env[np.ndarray, Any]):
    """The engine gives no frame at an episode's end, so a time limit shows the one before."""

    def __init__(self, scenario: str, repeats: int, timeout_ends: bool = False) -> None:
        self._timeout_ends = timeout_ends
        self._repeats, self._bonus_for_healing = repeats, _BONUS_FOR_HEALING.get(scenario, 0.0)
        self._game = game = vizdoom.DoomGame()
        game.load_config(str(Path(vizdoom.scenarios_path, f"{scenario}.cfg")))
        game.set_window_visible(False)
        game.set_screen_format(vizdoom.ScreenFormat.RGB24)
        game.set_screen_resolution(vizdoom.ScreenResolution.RES_160X120)
        game.set_available_buttons(_BUTTONS)
        # The engine drops files into the folder that it starts in.
        self._folder = tempfile.TemporaryDirectory(prefix="vizdoom-")
        with contextlib.chdir(self._folder.name):
            game.init()
        self.observation_space = gymnasium.spaces.Box(0, 255, (120, 160, 3), np.uint8)
        self.action_space = gymnasium.spaces.Discrete(len(_ACTIONS))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._game.set_seed(seed)
        self._game.new_episode()
        self._screen = self._game.get_state().screen_buffer
        return self._screen, {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        health = self._game.get_game_variable(GameVariable.HEALTH)
        reward = self._game.make_action(_PRESSES[action], self._repeats)
        has_healed = self._game.get_game_variable(GameVariable.HEALTH) > health
        finished = self._game.is_episode_finished()
        if not finished:
            self._screen = self._game.get_state().screen_buffer
        is_cut = finished and self._game.is_episode_timeout_reached() and not self._timeout_ends
        is_cut = is_cut and not self._game.is_player_dead()
        info = {BONUS: self._bonus_for_healing * has_healed}
        return self._screen, reward, finished and not is_cut, is_cut, info

    def render(self) -> Any:
        return self._screen

    def close(self) -> None:
        self._game.close()
        self._folder.cleanup()
