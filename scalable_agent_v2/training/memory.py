"""The replay of a run's method, under any agent: a reservoir, steered by the methods' hooks."""

import contextlib
import json
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from scalable_agent_v2.cluster.hosts import Hosts
from scalable_agent_v2.errors import RunError
from scalable_agent_v2.learning.learner import Learner
from scalable_agent_v2.methods.faults import fault
from scalable_agent_v2.plan import Plan
from scalable_agent_v2.replay import shards
from scalable_agent_v2.replay.codec import UnrollCodec
from scalable_agent_v2.replay.ratio import num_added
from scalable_agent_v2.replay.reservoir import Reservoir
from scalable_agent_v2.replay.retention import entries_of
from scalable_agent_v2.replay.sampling import Proportional
from scalable_agent_v2.structs import Batch, ReplayContents

REPLAY_STREAM = 2**31 + 1  # Keeps these seeds apart from the actors' and the evaluator's.


class Drawn(NamedTuple):
    """Each field is [updates, rows, ...]. Replayed rows come before those of earlier phases."""

    rows: np.ndarray
    ages: np.ndarray
    odds: np.ndarray
    slots: np.ndarray
    numbers: np.ndarray


class Memory:
    """Each host has its own. `codec` includes the methods' stored fields."""

    def __init__(
        self, plan: Plan, learner: Learner, codec: UnrollCodec, rows_per_update: float
    ) -> None:
        assert plan.replay is not None
        self._plan, self._hosts = plan, Hosts(plan.cluster)
        self._learner, self._hooks = learner, learner.hooks
        self.codec, self._rows_per_update = codec, rows_per_update
        self.past_size = -(-plan.replay.past_batch_size // self._hosts.count)
        self.has_priorities = bool(self._hooks.having("replay_priorities"))
        steps = codec.signature.agent_outputs.policy.shape[0]
        self._row_frames = steps * plan.acting.num_action_repeats
        rows = (plan.replay.replay_capacity_frames or 0) // self._row_frames
        self._capacity = -(-rows // self._hosts.count)
        self._priorities = Proportional(self._capacity, 1.0) if self.has_priorities else None
        self._is_open = False

    def open(self, offered: int, start_frame: int) -> None:
        """`offered` counts the unrolls up to the checkpoint that the run starts from."""
        plan, hosts = self._plan, self._hosts
        if hosts.number == 0:
            shards.share_out(plan.folder.replay, hosts.count, plan.cluster.batch_size)
        hosts.wait()
        # The parent of a branch may have had a smaller replay, or none.
        own = min((start_frame - plan.branched_at) // self._row_frames, offered) // hosts.count
        path, sizes = shards.shard_path(plan.folder.replay, hosts.number), self.codec.row_bytes
        self._reservoir = Reservoir(
            path, self._capacity, sizes, offered, expected=own, sampler=self._priorities
        )
        self._is_open, notes = True, self._reservoir.notes
        # The frame at which each phase began, and the number of its first unroll.
        self._phase_starts = [x for x in json.loads(notes.get("phases", b"[]")) if x[1] < offered]
        self._check_fields(path, notes)

    def rows_added_to(self, fresh: int) -> int:
        """Returns by how many rows a batch of this host grows. Mostly they replace fresh ones."""
        replay, devices = self._plan.replay, self._learner.replicas.count // self._hosts.count
        assert replay is not None
        return num_added(fresh, replay.replay_ratio, devices) if replay.keeps_fresh else 0

    def annotated(self, fresh: Batch, noise: Any) -> tuple[Any, Any]:
        """Returns the rows and priorities for `offer`. `fresh` has its stored fields already."""
        rows = self.codec.pack(fresh.unrolls, noise, fresh.stored)
        return rows, self._learner.priorities(fresh) if self.has_priorities else ()

    def offer(
        self, first_number: int, annotated: Any, tasks: np.ndarray, frame: int, random: Any
    ) -> None:
        """Takes as many rows as there are `tasks`. `frame` is the clock when they are learned."""
        rows, priorities = (np.asarray(each)[: len(tasks)] for each in annotated)
        numbers, self._phase = (
            first_number + np.arange(len(rows)),
            self._plan.schedule.phase_at(frame),
        )
        self._newest = first_number + len(rows) - 1
        if not self._phase_starts or self._phase_starts[-1][0] != self._phase.start:
            self._phase_starts.append([self._phase.start, first_number])
            self._reservoir.notes["phases"] = json.dumps(self._phase_starts).encode()
        if self._hooks.having("replay_keys"):
            keys = self._hooks.replay_keys(self.codec.view(rows), numbers.copy(), random)
        else:
            keys = random.random(len(rows))
        self._reservoir.store(
            entries_of(numbers, keys, tasks), rows, random, self._checked(priorities)
        )

    def draw(self, updates: int, count: int, random: np.random.Generator) -> Drawn:
        """Draws `count` unrolls to replay in each update, and then those of earlier phases."""
        entries = self._reservoir.entries
        if self._hooks.having("replay_draw"):
            priorities = self._priorities and self._priorities.priorities[: len(entries)]
            contents = ReplayContents(
                entries["number"], entries["key"], priorities, entries["task"]
            )
            slots = np.stack(
                [self._hooks.replay_draw(contents, count, random) for _ in range(updates)]
            )
            odds = np.ones(slots.shape)
        else:
            slots, odds = self._reservoir.draw((updates, count), random)
        has_past = True
        if self.past_size:
            has_past = len(past := self._slots_of_earlier_phases()) > 0
            past = random.choice(past if has_past else [0], (updates, self.past_size))
            slots, odds = np.hstack([slots, past]), np.hstack([odds, np.ones(past.shape)])
        numbers = entries["number"][slots]
        ages = (self._newest // self._rows_per_update - numbers // self._rows_per_update).astype(
            int
        )
        ages[:, count:] = ages[:, count:] if has_past else -1
        return Drawn(self._reservoir.read(slots), ages, odds.astype(np.float32), slots, numbers)

    def set_priorities(self, drawn: Drawn, priorities: np.ndarray) -> None:
        """Takes [updates, count] priorities. An unroll that has left meanwhile gets none."""
        assert self._priorities is not None
        slots, numbers = (x[:, : priorities.shape[1]] for x in (drawn.slots, drawn.numbers))
        is_held = self._reservoir.entries["number"][slots] == numbers
        self._priorities.update(slots[is_held], self._checked(priorities)[is_held])

    def saving(self, offered: int) -> AbstractContextManager[None]:
        return self._reservoir.saving(offered) if self._is_open else contextlib.nullcontext()

    def copy_into(self, folder: Path) -> None:
        if self._is_open:
            self._reservoir.copy_into(folder)
        elif self._hosts.number == 0:
            shards.copy_all(self._plan.folder.path, folder)

    def task_shares(self) -> dict[str, float]:
        shares = self._reservoir.task_shares(len(self._plan.tasks)) if self._is_open else ()
        return dict(zip(self._plan.tasks, shares, strict=False))

    def close(self) -> None:
        if self._is_open:
            self._reservoir.close()

    def _checked(self, priorities: np.ndarray) -> np.ndarray:
        if not np.all((priorities >= 0) & np.isfinite(priorities)):
            (method,) = self._hooks.having("replay_priorities")
            raise fault(method, "replay_priorities", "a priority is negative, NaN or infinite.")
        return priorities

    def _slots_of_earlier_phases(self) -> np.ndarray:
        """Actors can change to a phase's task a little before the clock does."""
        entries, (_, first), acting = (
            self._reservoir.entries,
            self._phase_starts[-1],
            self._plan.acting,
        )
        round_size = acting.num_actors * acting.environments_per_actor * self._hosts.count
        is_early = (
            entries["number"] >= first - round_size * acting.unroll_frames // self._row_frames
        )
        is_present_task = entries["task"] == self._plan.task_places[self._phase.tasks[0]]
        return np.flatnonzero((entries["number"] < first) & ~(is_early & is_present_task))

    def _check_fields(self, path: Path, notes: dict[str, bytes]) -> None:
        """A branch may have other methods than those that filled its parent's replay."""
        fields = {k: [x.dtype.name, *x.shape[2:]] for k, x in sorted(self.codec.stored.items())}
        before = json.loads(notes.get("fields", b"{}"))
        if len(self._reservoir) and list(before.items())[: len(fields)] != list(fields.items()):
            raise RunError(
                f"The unrolls in {path} were stored with the fields {before}, and this run's "
                f"methods need {fields}. Start from the weights alone, with --init_from."
            )
        notes["fields"] = json.dumps(fields).encode()
