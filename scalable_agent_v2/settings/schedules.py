"""Which task plays at a frame, and when to evaluate. Pure functions of the frame clock."""

import bisect
import dataclasses
import functools
import itertools
from typing import NamedTuple

ROUNDS = 20
Span = tuple[int, int]  # Frames at which a task's training starts and ends.


class Phase(NamedTuple):
    start: int
    end: int
    tasks: tuple[str, ...]  # More than one in simultaneous training.


@dataclasses.dataclass(frozen=True)
class Schedule:
    tasks: tuple[str, ...]
    phase_frames: tuple[int, ...]  # One for each entry of `tasks`.
    total_frames: int
    simultaneous: bool = False
    probe_task: str | None = None
    probe_after_phases: int = 0
    update_frames: int = 1  # The most that one update adds to the clock.

    @functools.cached_property
    def phases(self) -> list[Phase]:
        """The last one is cut at the run's end."""
        found, frame = [], 0
        while frame < self.total_frames:
            phase = self.phase_at(frame)
            found.append(phase._replace(end=min(phase.end, self.total_frames)))
            frame = phase.end
        return found

    def spans_of(self, task: str) -> list[Span]:
        """Returns the stretches in which a task is trained. Neighbouring phases count as one."""
        return self._spans.get(task, [])

    def boundary_before(self, frame: int) -> int:
        """Returns the last end of a phase that the clock has reached, or 0."""
        return self.total_frames if frame >= self.total_frames else self.phase_at(frame).start

    def is_at_boundary(self, frame: int) -> bool:
        return frame in self.frames_at(self.boundary_before(frame))

    def frames_at(self, boundary: int) -> range:
        """Returns where the clock can stand after the update that reaches a phase's end.

        An update that passes a further end belongs to that one.
        """
        stop = boundary + self.update_frames if boundary else 1
        if boundary < self.total_frames:
            stop = min(stop, self.phase_at(boundary).end, self.total_frames)
        return range(boundary, stop)

    def phase_at(self, frame: int) -> Phase:
        shift = 0
        if self.probe_task is not None:
            cycles, rest = divmod(self.probe_after_phases, len(self.tasks))
            start = cycles * self._ends[-1] + (self._ends[rest - 1] if rest else 0)
            if frame >= start + self.phase_frames[0]:
                shift = self.phase_frames[0]
            elif frame >= start:
                return Phase(start, start + self.phase_frames[0], (self.probe_task,))
        cycle_start = frame - (frame - shift) % self._ends[-1]
        end = self._ends[index := bisect.bisect_right(self._ends, frame - cycle_start)]
        tasks = self.tasks if self.simultaneous else (self.tasks[index],)
        return Phase(cycle_start + end - self.phase_frames[index], cycle_start + end, tasks)

    def assign(self, frame: int, environments: range, num_environments: int) -> list[str]:
        """Returns the tasks that some of the run's environments play at `frame`, sorted."""
        tasks = self.phase_at(min(frame, self.total_frames - 1)).tasks
        # Where environments cannot be shared out evenly, tasks take turns to get equal frames.
        turn = frame * len(tasks) // self.total_frames if num_environments % len(tasks) else 0
        if num_environments < len(tasks):  # Some always wait, so each must come round often.
            turn = frame * len(tasks) * ROUNDS // self.total_frames * num_environments
        return sorted(tasks[(index + turn) % len(tasks)] for index in environments)

    def next_evaluation(self, after_frame: int, per_phase: int) -> int:
        """Returns the first frame beyond `after_frame` at which an evaluation is due."""
        start, end, _ = self.phase_at(after_frame)
        length = min(end, self.total_frames) - start
        points = (start + length * part // per_phase for part in range(1, per_phase + 1))
        return next((point for point in points if point > after_frame), self.total_frames)

    @functools.cached_property
    def _ends(self) -> list[int]:
        """Of the phases of one cycle."""
        return list(itertools.accumulate(self.phase_frames))

    @functools.cached_property
    def _spans(self) -> dict[str, list[Span]]:
        if self.simultaneous:
            return dict.fromkeys(self.tasks, [(0, self.total_frames)])
        spans: dict[str, list[Span]] = {}
        for (task,), own in itertools.groupby(self.phases, lambda phase: phase.tasks):
            phases = list(own)
            spans.setdefault(task, []).append((phases[0].start, phases[-1].end))
        return spans
