"""Times rejax's PPO with our settings, after it has compiled. It does not evaluate."""

import json
import sys
import time
from pathlib import Path

import jax
from rejax import PPO

ROUNDS_IN_A_CALL = 50
file = Path(sys.argv[1])
ours = json.loads(file.read_text())
layers = [ours["hidden_size"]] * ours["hidden_layers"]
agent = PPO.create(
    env=ours["level_name"].removeprefix("gymnax/"),
    agent_kwargs={"hidden_layer_sizes": layers, "activation": ours["activation"]},
    num_envs=ours["environments_per_actor"],
    num_steps=ours["unroll_length"],
    num_epochs=ours["epochs"],
    num_minibatches=ours["minibatches"],
    learning_rate=ours["learning_rate"],
    max_grad_norm=ours["max_gradient_norm"],
)


@jax.jit
def train(state):
    return jax.lax.fori_loop(0, ROUNDS_IN_A_CALL, lambda _, x: agent.train_iteration(x), state)


# The first call changes the types of some of the state, so the second compiles too.
state = jax.block_until_ready(train(train(agent.init_state(jax.random.PRNGKey(0)))))
calls, start = 0, time.monotonic()
while time.monotonic() - start < ours["seconds"]:
    state, calls = jax.block_until_ready(train(state)), calls + 1
file.write_text(str(calls * ROUNDS_IN_A_CALL * agent.iteration_size / (time.monotonic() - start)))
