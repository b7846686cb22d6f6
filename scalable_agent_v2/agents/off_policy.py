"""What DQN and TD3 share: play a few steps, store them, and learn from the replay."""

import contextlib
import io
import math
import threading
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from scalable_agent_v2 import losses
from scalable_agent_v2.acting.player import Played, Player
from scalable_agent_v2.backend.tracing import trace
from scalable_agent_v2.environments.workers.graph import stateless_seed, with_rows
from scalable_agent_v2.networks import optimizers
from scalable_agent_v2.replay.buffers import Buffer
from scalable_agent_v2.replay.generative import GenerativeReplay
from scalable_agent_v2.replay.transitions import Origins, Replay, Transition, TransitionCutter
from scalable_agent_v2.resolve.plans import Plan
from scalable_agent_v2.storage.folder import write_atomically
from scalable_agent_v2.structs import AgentOutput, Items, Progress, StepOutput

_REPLAY_STREAM = 2**31 + 1  # Keeps these seeds apart from the player's.
_MAX_UPDATES_IN_A_CALL = 256  # Bounds the memory of a sample, and the wait for Ctrl-C.


class Learner(Protocol):
    state: dict[str, Mapping[str, tf.Variable]]  # For checkpoints.

    def exploration_state(self, batch_size: int) -> tuple[tf.Tensor, ...]: ...

    def explore(
        self, step: StepOutput, state: Any, seed: tf.Tensor, frame: tf.Tensor
    ) -> tuple[AgentOutput, Any]: ...

    def update(
        self, batch: Transition, weights: tf.Tensor, rate: tf.Tensor, seed: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the [B] TD errors, the loss, and the gradient's norm."""


class OffPolicyAgent:
    def __init__(self, plan: Plan, learner: Learner, stop: threading.Event) -> None:
        self._plan, self._learner, self._stop = plan, learner, stop
        is_generative = plan.config.replay in ("gan", "generative")
        self.replay: Replay = (GenerativeReplay if is_generative else Buffer)(
            plan.config, plan.spec
        )
        with tf.device("CPU"):  # The replay travels in the checkpoint, as the bytes of a .npz file.
            self._stored_replay = tf.Variable("", trainable=False)
        self._cutter = TransitionCutter(plan.config.n_step, plan.config.discounting)
        self._traced_updates: Any = None
        steps = plan.config.environments_per_actor * plan.config.unroll_length
        in_a_round = math.ceil(steps * plan.config.updates_per_step)
        self._most_updates = min(max(in_a_round, 1), _MAX_UPDATES_IN_A_CALL)

    def train(self, start_frame: int) -> Generator[Progress, None, None]:
        config, learner, frame = self._plan.config, self._learner, start_frame
        self._load_replay()
        state = learner.exploration_state(config.environments_per_actor)
        player = Player(self._plan, learner.explore, state, self._stop, shows_endings=True)
        with contextlib.closing(player):
            while True:
                played = player.play(frame)
                random = np.random.default_rng([config.seed, _REPLAY_STREAM, frame])
                self.replay.add(*self._transitions(played), random)
                due = self._updates_by(frame + played.frames) - self._updates_by(frame)
                frame += played.frames
                metrics = {}
                for done in range(0, due if len(self.replay) else 0, self._most_updates):
                    metrics = self.learn(min(due - done, self._most_updates), frame, random)
                metrics |= {
                    "memory_bytes": self.replay.num_bytes(),
                    "replay_size": len(self.replay),
                }
                yield Progress(played.frames, played.episodes, metrics)

    def checkpoint_items(self) -> Items:
        return {**self._learner.state, "replay": {"npz": self._stored_replay}}

    def method_weights(self) -> list[tf.Variable]:
        return []

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        self._load_replay()  # A resumed run may be stopped before it has played.
        self._stored_replay.assign(_as_npz(self.replay.state()))
        yield
        self._stored_replay.assign("")
        if isinstance(self.replay, GenerativeReplay) and len(self.replay):
            write_atomically(self._plan.folder.transitions, _as_npz(self.replay.examples()))

    def copy_replay(self, folder: Path) -> None:
        """It is inside the checkpoint."""

    def replay_shares(self) -> dict[str, float]:
        counts = np.bincount(self.replay.tasks(), minlength=len(self._plan.tasks))
        if not counts.any():
            return {}
        return dict(zip(self._plan.tasks, (counts / counts.sum()).round(4).tolist(), strict=True))

    def close(self) -> None:
        """It holds nothing outside `train`."""

    def _load_replay(self) -> None:
        if stored := self._stored_replay.numpy():
            self.replay.load(dict(np.load(io.BytesIO(stored))))
            self._stored_replay.assign("")

    def _transitions(self, played: Played) -> tuple[Transition, Origins]:
        config, (_, steps, acted) = self._plan.config, played.unrolls
        rewards = losses.clip_rewards(steps.reward * config.reward_scale, config.reward_clipping)
        steps = tf.nest.map_structure(np.asarray, steps._replace(reward=rewards))
        if played.has_restarted:
            self._cutter.restart()
        return self._cutter.cut(steps, acted.action.numpy(), played.tasks)

    def _updates_by(self, frame: int) -> int:
        config = self._plan.config
        steps = max(frame - config.warmup_frames, 0) / config.num_action_repeats
        return math.floor(steps * config.updates_per_step)

    def learn(self, count: int, frame: int, random: np.random.Generator) -> dict[str, Any]:
        config = self._plan.config
        progress = min(frame / config.total_environment_frames, 1.0)
        batches, weights, slots = self.replay.sample((count, config.batch_size), random, progress)
        rate = np.float32(optimizers.learning_rate_at(config, frame))
        seed = stateless_seed(int(random.integers(2**31)))
        if self._traced_updates is None:
            self._traced_updates = trace(
                self._updates, with_rows((batches, weights), None), rate, seed
            )
        errors, loss, norm = self._traced_updates((batches, weights), rate, seed)
        self.replay.learned(slots, errors := errors.numpy())
        td_error = np.abs(errors).mean()
        return {
            "total_loss": loss,
            "gradient_norm": norm,
            "td_error": td_error,
            "learning_rate": rate,
        }

    def _updates(self, batches: Any, rate: tf.Tensor, seed: tf.Tensor) -> Any:
        # Small dense networks are bound by the number of ops, and XLA fuses the whole loop.
        is_dense = all(each.kind in ("vector", "categorical") for each in self._plan.spec.inputs)
        use_xla = is_dense and self._plan.config.torso == "mlp"
        count = tf.shape(batches[1])[0]
        if use_xla:  # It would compile anew for each count, so pad to the largest.
            rows = tf.range(self._most_updates) % count
            batches = tf.nest.map_structure(lambda x: tf.gather(x, rows), batches)
        loop = tf.function(self._loop, jit_compile=use_xla, autograph=False)
        errors, loss, norm = loop(count, batches, rate, seed)
        return errors[:count], loss, optimizers.check_finite(norm)  # XLA skips such checks.

    def _loop(self, count: tf.Tensor, batches: Any, rate: tf.Tensor, seed: tf.Tensor) -> Any:
        """Returns every TD error, the last loss, and the last norm unless one was not finite."""

        def update(index: tf.Tensor, errors: tf.Tensor, _: tf.Tensor, before: tf.Tensor) -> Any:
            batch, weights = tf.nest.map_structure(lambda x: tf.gather(x, index), batches)
            own, loss, norm = self._learner.update(batch, weights, rate, seed + [0, index])
            errors = tf.tensor_scatter_nd_update(errors, [[index]], [own])
            return index + 1, errors, loss, tf.where(tf.math.is_finite(before), norm, before)

        start = 0, tf.zeros_like(batches[1]), 0.0, 0.0
        return tf.while_loop(lambda i, *_: i < count, update, start, parallel_iterations=1)[1:]


def _as_npz(arrays: dict[str, Any]) -> bytes:
    np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
    return file.getvalue()
