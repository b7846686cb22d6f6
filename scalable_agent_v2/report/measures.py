"""Measures of continual learning for one task of one run. Each rests on the run's log."""

import collections
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from scalable_agent_v2.report.curves import Curve, Point, Row, curves_of, success_curves_of
from scalable_agent_v2.settings.schedules import Schedule

NOT_LEARNED = "it was not learned beyond chance"
NOT_TRAINED = "it was never trained"
NOT_LEFT = "it was never left"
TRAINED_FIRST = "it was trained first"
OF_THE_SCHEDULE = (NOT_TRAINED, NOT_LEFT, TRAINED_FIRST)  # These reasons surprise nobody.


class Measured(NamedTuple):
    value: float
    error: float | None = None  # The standard error over episodes, with any scale taken as exact.


class Areas(NamedTuple):
    area: Measured  # Under a sequence's curve,
    alone: Measured  # and under that of separate training on the same seed.


class Undefined(Exception):
    """Its message is the reason."""


@dataclasses.dataclass
class Measures:
    found: dict[str, Measured] = dataclasses.field(default_factory=dict)
    absent: dict[str, str] = dataclasses.field(default_factory=dict)  # With the reason.

    def take(self, name: str, measure: Callable[..., Measured], *arguments: Any) -> None:
        try:
            self.found[name] = measure(*arguments)
        except Undefined as reason:
            self.absent[name] = str(reason)


class History(NamedTuple):
    """A task's curve, with when it was trained."""

    curve: Curve
    schedule: Schedule
    task: str

    @property
    def spans(self) -> Sequence[tuple[int, int]]:
        return self.schedule.spans_of(self.task)

    def at(self, boundary: int) -> Point:
        """Returns the evaluation that was made at a phase's start or end."""
        if (point := self.curve.first_in(self.schedule.frames_at(boundary))) is None:
            raise Undefined(f"there is no evaluation at frame {boundary:,}")
        if point.episodes == 1:
            raise Undefined("it would rest on a single episode; raise --evaluation_episodes")
        return point


def scaled_return(history: History, scale: float) -> Measured:
    """The last return, from 0 for the untrained policy to 1 for `scale` above it."""
    start = history.curve.untrained or history.at(0)
    return _weighted([(1, history.curve.points[-1]), (-1, start)], _positive(scale))


def share_of_specialist(history: History, gain: float) -> Measured:
    """As `scaled_return`, by what separate training gains in the end. It is capped at 1."""
    share = scaled_return(history, gain)
    return share if share.value <= 1 else Measured(1.0)


def cumulative_return(curve: Curve) -> Measured:
    """The curve's mean over the run (Rolnick et al. 2018)."""
    if curve.untrained is None:
        raise Undefined("there is no evaluation at frame 0")
    return _area(curve.points)


def learned_return(history: History) -> Measured:
    """The mean return at the ends of the task's own phases, whatever is forgotten afterwards."""
    if not history.spans:
        raise Undefined(NOT_TRAINED)
    ends = [end for _, end in history.spans]
    over = [end for end in ends if end <= history.curve.frames[-1]] or ends[:1]
    return _weighted([(1, history.at(end)) for end in over], len(over))


def forgetting(history: History, scale: float, *, if_learned: bool = True) -> Measured:
    """The mean drop from leaving a task to coming back to it, or to the end, over `scale`."""
    spans, end = history.spans, history.schedule.total_frames
    reached = history.curve.frames[-1]
    comebacks = [*(start for start, _ in spans[1:]), end]
    absences = [(left, back) for (_, left), back in zip(spans, comebacks, strict=False)]
    if not (absences := [(left, back) for left, back in absences if left < back]):
        raise Undefined(NOT_LEFT if spans else NOT_TRAINED)
    over = [(left, back) for left, back in absences if back <= reached] or absences[:1]
    pairs = [(history.at(left), history.at(back)) for left, back in over]
    if if_learned and not any(x.is_above(history.at(0), 0.01) for x, _ in pairs):
        raise Undefined(NOT_LEARNED)
    terms = [term for left, back in pairs for term in ((1, left), (-1, back))]
    return _weighted(terms, _positive(scale) * len(pairs))


def zero_shot_transfer(history: History, scale: float) -> Measured:
    """The change in return before the task is first trained, over `scale`."""
    first_trained = history.spans[0][0] if history.spans else history.schedule.total_frames
    if first_trained == 0:
        raise Undefined(TRAINED_FIRST)
    return _weighted([(1, history.at(first_trained)), (-1, history.at(0))], _positive(scale))


def transfer_areas(history: History, separate: Curve, floor: float, scale: float) -> Areas:
    """Returns the means of both curves over the task's first phase.

    They are on a scale from `floor` (0) to `scale` above it (1).
    """
    if not history.spans:
        raise Undefined(NOT_TRAINED)
    first, last = map(history.at, (span := history.spans[0]))
    area = _area([x for x in history.curve.points if first.frames <= x.frames <= last.frames])
    if separate.untrained is None or separate.frames[-1] < span[1] - span[0]:
        raise Undefined("separate training was not evaluated over as many frames")
    alone, scale = _area(separate.points, until=span[1] - span[0]), _positive(scale)
    return Areas(*(Measured((x - floor) / scale, e and e / scale) for x, e in (area, alone)))


def forward_transfer(own: Areas, of_all_seeds: Sequence[Areas]) -> Measured:
    """Returns one seed's part in (A - S) / (1 - S), where A and S are means over the seeds.

    That ratio of means is Continual World's (Wołczyk et al. 2021). A seed's part is the ratio plus
    the seed's effect on it, to first order. So the parts have that mean, and their spread shows
    the luck of the sequence's runs and of the specialists'.
    """
    area, alone = np.mean([(x.area.value, x.alone.value) for x in of_all_seeds], axis=0).tolist()
    if (room := 1 - alone) <= 0:
        raise Undefined("separate training leaves no room above it")
    transfer = (area - alone) / room
    part = transfer + (own.area.value - area - (1 - transfer) * (own.alone.value - alone)) / room
    if own.area.error is None or own.alone.error is None:
        return Measured(part)
    return Measured(part, math.hypot(own.area.error, (1 - transfer) * own.alone.error) / room)


def measure(history: History, scale: float) -> Measures:
    """Returns what needs no other run."""
    points = history.curve.points
    last, peak = points[-1], max(points, key=lambda point: point.mean)
    own = Measures({"final_return": Measured(*last[1:3]), "peak_return": Measured(*peak[1:3])})
    own.take("cumulative_return", cumulative_return, history.curve)
    own.take("forgetting", forgetting, history, scale)
    own.take("zero_shot_transfer", zero_shot_transfer, history, scale)
    return own


def final_infos(rows: Sequence[Row]) -> dict[str, dict[str, Measured]]:
    """Returns each task's final_success and final_info/KEY, where it has them."""
    last = {row["task"]: row for row in rows if row["kind"] == "evaluation"}
    finals = {
        task: {f"final_{name}": Measured(x) for name, x in row.items() if name.startswith("info/")}
        for task, row in last.items()
    }
    for task, curve in success_curves_of(rows).items():
        finals[task] = {"final_success": Measured(*curve.points[-1][1:3]), **finals[task]}
    return finals


def training_returns(rows: Sequence[Row]) -> dict[str, Measured]:
    """Returns each task's mean return in training. An episode counts as often as it has frames.

    That is the mean height of the training curve, however many episodes a row of the log covers.
    A plain mean over episodes would be ruled by the short ones.
    """
    totals: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(2))
    for row in rows:
        for task, frames in row.get("frames_in_episodes", {}).items():
            totals[task] += frames * row["returns_by_frames"][task], frames
    return {task: Measured(float(x[0] / x[1])) for task, x in totals.items() if x[1]}


def summarize(rows: Sequence[Row], schedule: Schedule) -> dict[str, Any]:
    """Returns the measures as summary.json holds them. Each task's own gain is its scale."""
    curves, infos = curves_of(rows), final_infos(rows)
    tasks = {x: measure(History(curve, schedule, x), curve.gain) for x, curve in curves.items()}
    found = {task: own.found | infos[task] for task, own in tasks.items()}
    in_training = training_returns(rows)
    for task in found.keys() & in_training.keys():
        found[task]["training_return"] = in_training[task]
    means = [own.value for own in in_training.values()]
    return {
        "mean_training_return": float(np.mean(means)) if means else None,
        "evaluated_at_frame": max((curve.frames[-1] for curve in curves.values()), default=None),
        "tasks": {
            task: {name: x.value for name, x in own.items()} | dict.fromkeys(tasks[task].absent)
            for task, own in found.items()
        },
        "standard_errors": {
            task: {name: x.error for name, x in own.items()} for task, own in found.items()
        },
        "absent": {task: own.absent for task, own in tasks.items()},
    }


def _positive(scale: float) -> float:
    if scale <= 0:
        raise Undefined(NOT_LEARNED)
    return scale


def _weighted(terms: Sequence[tuple[float, Point]], divisor: float) -> Measured:
    """Evaluations play different episodes, so their errors add in squares."""
    value = sum(weight * point.mean for weight, point in terms) / divisor
    errors = [weight * point.error for weight, point in terms if point.error is not None]
    return Measured(value, math.hypot(*errors) / divisor if len(errors) == len(terms) else None)


def _area(points: Sequence[Point], until: float = math.inf) -> Measured:
    """The mean height of straight lines between the evaluations."""
    frames = np.array([point.frames for point in points], float)
    if len(points) == 1:
        return Measured(*points[0][1:3])
    widths = np.diff(np.minimum(frames, until))
    of_the_right = widths * widths / np.diff(frames) / 2  # Half, unless `until` cuts the line.
    weights = np.append(widths - of_the_right, 0) + np.insert(of_the_right, 0, 0)
    terms = [term for term in zip(weights.tolist(), points, strict=True) if term[0]]
    return _weighted(terms, float(widths.sum()))
