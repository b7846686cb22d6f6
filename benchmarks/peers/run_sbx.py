"""Times sbx-rl's TD3 or SAC with our settings, after the warm-up and after it has compiled."""

import functools
import json
import sys
import time
from pathlib import Path

import numpy as np
from sbx import SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise

file = Path(sys.argv[1])
ours = json.loads(file.read_text())
steps_in_a_round = ours["environments_per_actor"] * ours["unroll_length"]
if ours["agent"] == "td3":
    noise = OrnsteinUhlenbeckActionNoise(np.zeros(1), np.full(1, ours["exploration_std"]))
    agent = functools.partial(TD3, policy_delay=ours["policy_delay"], action_noise=noise)
else:
    agent = functools.partial(SAC, tau=ours["target_tau"])
model = agent(
    "MlpPolicy",
    make_vec_env(ours["level_name"], ours["environments_per_actor"]),
    policy_kwargs={"net_arch": [ours["hidden_size"]] * ours["hidden_layers"]},
    batch_size=ours["batch_size"],
    buffer_size=ours["replay_capacity_frames"],
    learning_starts=ours["warmup_frames"],
    train_freq=ours["unroll_length"],
    gradient_steps=round(steps_in_a_round * ours["updates_per_step"]),
)
model.learn(ours["warmup_frames"] + 8 * steps_in_a_round)
before, start = model.num_timesteps, time.monotonic()
while time.monotonic() - start < ours["seconds"]:
    model.learn(16 * steps_in_a_round, reset_num_timesteps=False)
file.write_text(str((model.num_timesteps - before) / (time.monotonic() - start)))
