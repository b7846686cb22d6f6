"""Times Sample Factory on Pong or MinAtar's Breakout with our network, unroll and batch."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import envpool
import gymnasium
import numpy as np
import torch
from sample_factory.algo.runners.runner import AlgoObserver
from sample_factory.algo.utils.context import global_model_factory
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.model.encoder import Encoder
from sample_factory.train import make_runner

# envpool's environments lack these, and Gymnasium reads them on closing.
gymnasium.vector.VectorEnv.closed, gymnasium.vector.VectorEnv.viewer = False, None
SPLITS = 2


class Pong(gymnasium.Env):
    def __init__(self, _name: str, cfg: Any, *_: Any, **__: Any) -> None:
        self.num_agents, self.is_multiagent = cfg.agents, True
        self._pool = envpool.make("Pong-v5", "gymnasium", num_envs=cfg.agents, num_threads=1)
        self.observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
        self.action_space = gymnasium.spaces.Discrete(6)

    def reset(self, **_: Any) -> tuple:
        return self._pool.reset()[0], {}

    def step(self, actions: Any) -> tuple:
        return *self._pool.step(np.asarray(actions))[:4], {}


class Breakout(gymnasium.Env):
    def __init__(self, _name: str, cfg: Any, *_: Any, **__: Any) -> None:
        import minatar  # Only the workers need its slow import.

        self.num_agents, self.is_multiagent = cfg.agents, True
        self._games = [minatar.Environment("breakout") for _ in range(cfg.agents)]
        self.observation_space = gymnasium.spaces.Box(0, 1, (4, 10, 10), np.uint8)
        self.action_space = gymnasium.spaces.Discrete(6)

    def reset(self, **_: Any) -> tuple:
        return self._screens(), {}

    def step(self, actions: Any) -> tuple:
        results = [game.act(x) for game, x in zip(self._games, actions.tolist(), strict=True)]
        rewards, ended = np.array(results, np.float32).T
        for index in ended.nonzero()[0]:
            self._games[index].reset()
        return self._screens(), rewards.copy(), ended > 0, np.zeros(len(ended), bool), {}

    def _screens(self) -> np.ndarray:
        return np.array([game.state() for game in self._games], np.uint8).transpose(0, 3, 1, 2)


class SmallTorso(Encoder):
    def __init__(self, cfg: Any, _space: Any) -> None:
        super().__init__(cfg)
        nn = torch.nn
        layers = nn.Conv2d(4, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(1024, 128), nn.ReLU()
        self.layers = nn.Sequential(*layers)

    def forward(self, observations: dict) -> torch.Tensor:
        return self.layers(observations["obs"])

    def get_out_size(self) -> int:
        return 128


class Clock(AlgoObserver):
    """Notes each report of progress, and ends the run."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self.reports = seconds, []

    def on_training_step(self, runner: Any, training_iteration_since_resume: int) -> None:
        self.reports.append((time.monotonic(), runner.env_steps.get(0, 0)))
        if self.reports[-1][0] - self.reports[0][0] > 1.2 * self.seconds:
            runner.cfg.train_for_env_steps = 0

    def steps_per_second(self) -> float:
        (start, before), (end, after) = self.reports[len(self.reports) // 6], self.reports[-1]
        return (after - before) / (end - start)


def main(file: Path) -> None:
    ours = json.loads(file.read_text())
    is_pong = ours["level_name"] == "atari/pong"
    register_env("game", Pong if is_pong else Breakout)
    if not is_pong:
        global_model_factory().register_encoder_factory(SmallTorso)
    flags = {
        "env": "game",
        "device": "cpu",
        "async_rl": True,
        "batched_sampling": True,
        "num_workers": 1,
        "num_envs_per_worker": SPLITS,
        "worker_num_splits": SPLITS,
        "agents": ours["num_actors"] * ours["environments_per_actor"] // SPLITS,
        "set_workers_cpu_affinity": False,
        "decorrelate_envs_on_one_worker": False,
        "rollout": ours["unroll_length"],
        "batch_size": ours["batch_size"] * ours["unroll_length"],
        "num_epochs": 1,
        "use_rnn": False,
        "encoder_conv_architecture": "convnet_atari",
        "encoder_conv_mlp_layers": 512,
        "nonlinearity": "relu",
        "obs_scale": 255 if is_pong else 1,
        "normalize_input": False,
        "normalize_returns": False,
    }
    arguments = [f"--{name}={value}" for name, value in flags.items()]
    parser, _ = parse_sf_args(arguments)
    parser.add_argument("--agents", type=int)
    _, runner = make_runner(parse_full_cfg(parser, arguments))
    runner.register_observer(clock := Clock(ours["seconds"]))
    runner.init()
    runner.run()
    file.write_text(str(clock.steps_per_second()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
