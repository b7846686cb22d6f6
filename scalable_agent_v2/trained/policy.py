"""`load_policy`: a trained agent that acts on one environment's own observations."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from scalable_agent_v2.environments import encoding
from scalable_agent_v2.environments.spaces import SharedSpec
from scalable_agent_v2.errors import ConfigError, suggest
from scalable_agent_v2.settings.config import Config
from scalable_agent_v2.storage.folder import RunFolder
from scalable_agent_v2.structs import Policy, StepOutput
from scalable_agent_v2.trained.loading import Playing, load_network


def load_policy(
    run: str | os.PathLike[str],
    task: str | None = None,
    *,
    seed: int = 0,
    checkpoint: str | int | None = None,
    evaluation_policy: str | None = None,
) -> "TrainedPolicy":
    """Loads a run's newest policy, or that of `checkpoint`: "phase:N" or a frame.

    `task` is needed if the run's tasks have different spaces, or if its network is told the task.
    `evaluation_policy` is "sample" or "greedy", and by default what the run's evaluation played.
    """
    folder = RunFolder(Path(run).expanduser())
    spec = folder.read_spec()
    by_lower_case = {name.lower(): name for name in spec.tasks}
    if task is None and len({(each.leaves, each.actions) for each in spec.tasks.values()}) > 1:
        raise ConfigError(f"The run's tasks have different spaces; give one of {list(spec.tasks)}.")
    if task is None and len({each.number for each in spec.tasks.values()}) > 1:
        raise ConfigError(f"The run's network is told the task; give one of {list(spec.tasks)}.")
    name = next(iter(spec.tasks)) if task is None else task.strip()
    if name not in spec.tasks and name.lower() not in by_lower_case:
        raise ConfigError(f"The run has no task {task!r}. {suggest(name, spec.tasks)}")
    name = name if name in spec.tasks else by_lower_case[name.lower()]
    given = Config(checkpoint=checkpoint, evaluation_policy=evaluation_policy)  # type: ignore[arg-type]
    loaded = load_network(folder, Playing(given.checkpoint, given.evaluation_policy))
    return TrainedPolicy(loaded.policy, spec, name, seed)


class TrainedPolicy:
    """Acts as evaluation does. Call `reset` when an episode starts."""

    # Behind the last action: logits, a Gaussian's, or DQN's values. None before the first.
    parameters: np.ndarray | None = None

    def __init__(self, network: Policy, spec: SharedSpec, task: str, seed: int) -> None:
        from scalable_agent_v2.backend.tracing import trace

        self.task, self._spec, self._network = task, spec, network
        self._decode = encoding.ActionDecoder(spec.tasks[task].actions)
        self._reward_scale = spec.tasks[task].reward_scale
        self._random = np.random.default_rng(seed)
        self._inputs = encoding.empty_inputs(spec, 2)  # oneDNN is far slower on one image.
        self.reset()
        self._act = trace(network.act, *self._arguments(0.0))

    def reset(self) -> None:
        self._state, self._is_first = self._network.initial_state(2), True

    def act(self, observation: Any, reward: float = 0.0, info: Any = None) -> Any:
        """Returns an action for the environment.

        An LSTM also reads the last action's `reward`. Give `info` if it holds the action_mask.
        """
        mask = (info or {}).get("action_mask")
        if mask is None and self._spec.tasks[self.task].mask == "info":
            raise ConfigError(f"{self.task} has an action_mask in its info: give act(info=info).")
        first_rows = [array[:1] for array in self._inputs]
        encoding.encode_observations(self._spec, self.task, [observation], first_rows, [mask])
        output, self._state = self._act(*self._arguments(reward))
        self._is_first, self.parameters = False, output.policy.numpy()[0]
        return self._decode(output.action.numpy())[0]

    __call__ = act

    def _arguments(self, reward: float) -> tuple[StepOutput, Any, np.ndarray]:
        no, rewards = np.zeros(2, bool), np.full(2, reward * self._reward_scale, np.float32)
        step = StepOutput(rewards, no, np.full(2, self._is_first), no, self._inputs)
        return step, self._state, self._random.integers(2**30, size=2, dtype=np.int32)
