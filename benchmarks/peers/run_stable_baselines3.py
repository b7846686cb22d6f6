"""Times Stable-Baselines3's DQN or PPO with our settings, after the warm-up."""

import json
import sys
import time
from pathlib import Path

from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env

file = Path(sys.argv[1])
ours = json.loads(file.read_text())
steps_in_a_round = ours["environments_per_actor"] * ours["unroll_length"]
shared = {
    "policy": "MlpPolicy",
    "env": make_vec_env(ours["level_name"], ours["environments_per_actor"]),
    "policy_kwargs": {"net_arch": [ours["hidden_size"]] * 2},
}
if ours["agent"] == "ppo":
    size = steps_in_a_round // ours["minibatches"]
    model = PPO(n_steps=ours["unroll_length"], n_epochs=ours["epochs"], batch_size=size, **shared)
else:
    shared |= {
        "batch_size": ours["batch_size"],
        "buffer_size": ours["replay_capacity_frames"],
        "learning_starts": ours["warmup_frames"],
        "train_freq": ours["unroll_length"],
        "gradient_steps": round(steps_in_a_round * ours["updates_per_step"]),
    }
    period = round(ours["target_update_period"] / ours["updates_per_step"])
    model = DQN(target_update_interval=period, **shared)

model.learn(ours.get("warmup_frames", 0) + 4 * steps_in_a_round)
before, start = model.num_timesteps, time.monotonic()
while time.monotonic() - start < ours["seconds"]:
    model.learn(16 * steps_in_a_round, reset_num_timesteps=False)
file.write_text(str((model.num_timesteps - before) / (time.monotonic() - start)))
