"""Records an episode as a GIF."""

import contextlib
import threading
from pathlib import Path

import numpy as np
from PIL import Image

from scalable_agent_v2.backend.tracing import trace
from scalable_agent_v2.environments.tasks import EnvironmentOptions, Task
from scalable_agent_v2.environments.workers.handle import Worker
from scalable_agent_v2.environments.workers.process import Assignment
from scalable_agent_v2.errors import RunError
from scalable_agent_v2.plan import Plan
from scalable_agent_v2.structs import Policy, stateless_seed

MAX_STEPS = 1000
_LONG_SIDE, _MILLISECONDS_A_STEP = 320, 50


def record(
    plan: Plan, options: EnvironmentOptions, policy: Policy, task: Task, frame: int, path: Path
) -> None:
    acting = plan.acting
    worker = Worker("the recorder", acting.environment_timeout_seconds, threading.Event())
    with contextlib.closing(worker):
        worker.reset(
            plan.spec, options, Assignment([task], [acting.seed], [1], render=True, frame=frame)
        )
        state, seed = policy.initial_state(1), stateless_seed(acting.seed)
        act = trace(policy.act, worker.output, state, seed)
        pictures: list[Image.Image] = []
        while worker.is_playing and len(pictures) < MAX_STEPS:
            pictures.append(_picture(worker.render(), task))
            output, state = act(worker.output, state, seed + np.int32(len(pictures)))
            worker.step(output.action)
    path.parent.mkdir(exist_ok=True)
    first, *rest = pictures
    first.save(path, save_all=True, append_images=rest, duration=_MILLISECONDS_A_STEP, loop=0)


def _picture(pixels: object, task: Task) -> Image.Image:
    if not isinstance(pixels, np.ndarray):
        raise RunError(f"{task.name} draws nothing. For --video, its render() must return RGB.")
    picture = Image.fromarray(pixels.astype(np.uint8))
    scale = _LONG_SIDE / max(picture.size)
    size = max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)
    return picture.resize(size, Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BOX)
