"""The figures of what was logged in training. None of it is a measure."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from scalable_agent_v2.report import canvas
from scalable_agent_v2.report.canvas import Drawing
from scalable_agent_v2.report.collect import Collection, Run

Groups = Mapping[str, Sequence[Run]]  # By the label of their condition.
_DIAGNOSTICS = (
    *(
        f"{half}/{name}"
        for name in ("entropy", "value_error", "gradient_norm", "importance_ratio")
        for half in ("fresh", "replayed")
    ),
    *("replayed/age_updates", "gradient_agreement", "dormant_units"),
    *("policy_lag", "gradient_norm", "clipped_gradient_norm", "td_error", "memory_bytes"),
    "temperature",
)
_OF_THE_LEARNER = (
    *("kind", "frames", "seconds", "frames_per_second", "episode_returns", "replay_shares"),
    *("policy_gradient_loss", "baseline_loss", "entropy_loss", "total_loss", "learning_rate"),
    *("replay_size", "episode_infos", "frames_in_episodes", "returns_by_frames"),
)
_OF_LAYERS = ("dormant_units/", "feature_rank/", "weight_norm/")
_MAX_TERMS, _POINTS = 32, 60


def drawings(collection: Collection, shown: Sequence[str]) -> Iterator[Drawing]:
    groups = {collection.labels[name]: collection.by_condition[name] for name in shown}
    for run in collection.runs:
        is_drawn = run.condition in groups or len(groups) < canvas.MAX_CONDITIONS
        if run.condition not in collection.labels and is_drawn:
            groups.setdefault(run.condition, []).append(run)
    for draw in (_episodes, _replay_shares, _transitions, _method_terms, _diagnostics, _layers):
        if drawing := draw(groups):
            yield drawing


def _episodes(groups: Groups) -> Drawing | None:
    """Dots, since a line would run through the phases in which a task was not played."""
    dots: dict[str, dict[str, list[tuple[int, float]]]] = {}
    for label, run in ((label, run) for label, own in groups.items() for run in own):
        for row in () if run.curves else run.training:
            for task, mean in row.get("episode_returns", {}).items():
                dots.setdefault(task, {}).setdefault(label, []).append((row["frames"], mean))
    if not (tasks := list(dots)[: canvas.MAX_TASKS]):
        return None
    figure, panels = canvas.grid(tasks, columns=3, height=2.2)
    marks = {}
    for task, axes in zip(tasks, panels, strict=True):
        for label, own in dots[task].items():
            colour = canvas.look(list(groups).index(label))["color"]
            frames, means = zip(*own[:: math.ceil(len(own) / 500)], strict=True)
            marks[label] = axes.scatter(frames, means, s=6, color=colour, clip_on=False)
    canvas.legend(figure, marks)
    return Drawing("training", "Returns in training, of runs that were not evaluated.", figure)


def _replay_shares(groups: Groups) -> Drawing | None:
    logs = {k: [x for x in own[0].training if x.get("replay_shares")] for k, own in groups.items()}
    logs = {name: rows for name, rows in logs.items() if rows and len(rows[0]["replay_shares"]) > 1}
    last = (rows[-1]["replay_shares"] for rows in logs.values())
    tasks = list(dict.fromkeys(task for shares in last for task, x in shares.items() if x))
    if not 0 < len(tasks) <= canvas.MAX_TASKS:
        return None
    colours = canvas.COLOURS if len(tasks) <= len(canvas.COLOURS) else _many_colours(len(tasks))
    figure, panels = canvas.grid(list(logs), columns=3, height=2.0)
    for rows, axes in zip(logs.values(), panels, strict=True):
        rows = rows[:: math.ceil(len(rows) / 300)]
        shares = [[row["replay_shares"].get(task, 0) for row in rows] for task in tasks]
        areas = axes.stackplot([row["frames"] for row in rows], shares, colors=colours)
        axes.set_ylim(0, 1)
    canvas.legend(figure, dict(zip(tasks, areas, strict=True)))
    return Drawing("replay", "Each task's share of the replay, in a condition's first run.", figure)


def _many_colours(count: int) -> list[Any]:
    return [*colormaps["tab20"].colors, *colormaps["tab20b"].colors][:count]  # type: ignore[attr-defined]


def _transitions(groups: Groups) -> Drawing | None:
    files = {label: runs[0].folder.transitions for label, runs in groups.items()}
    if not (files := {label: path for label, path in files.items() if path.exists()}):
        return None
    figure, panels = canvas.grid(list(files), columns=3, height=2.6, over_frames=False)
    kinds = ("generated", canvas.COLOURS[3], "o"), ("real", canvas.COLOURS[0], "x")
    for path, axes in zip(files.values(), panels, strict=True):
        with np.load(path) as stored:
            dots = {
                name: axes.scatter(
                    stored[name][:, 0], stored[name][:, 1], s=5, color=colour, marker=marker
                )
                for name, colour, marker in kinds
            }
    canvas.legend(figure, dots)
    caption = "The first two numbers of the latest real transitions, and of generated ones."
    return Drawing("transitions", caption, figure)


def _method_terms(groups: Groups) -> Drawing | None:
    logged = _names(groups)
    known = {*_OF_THE_LEARNER, *_DIAGNOSTICS}
    names = [x for x in logged if x not in known and not x.startswith(("dmlab30/", *_OF_LAYERS))]
    figure = _logged(groups, names[:_MAX_TERMS])
    caption = "What the methods logged, as means over seeds."
    return Drawing("terms", caption, figure) if figure else None


def _diagnostics(groups: Groups) -> Drawing | None:
    figure = _logged(groups, _DIAGNOSTICS)
    caption = "Diagnostics of the learner, as means over seeds."
    return Drawing("diagnostics", caption, figure) if figure else None


def _layers(groups: Groups) -> Drawing | None:
    names = sorted(name for name in _names(groups) if name.startswith(_OF_LAYERS))
    figure = _logged(groups, names[:_MAX_TERMS])
    caption = "The plasticity of each layer of the torso, as means over seeds."
    return Drawing("layers", caption, figure) if figure else None


def _names(groups: Groups) -> list[str]:
    rows = (row for runs in groups.values() for run in runs for row in run.training)
    return list(dict.fromkeys(name for row in rows for name in row))


def _logged(groups: Groups, names: Sequence[str]) -> Figure | None:
    def curves(runs: Sequence[Run], name: str) -> list[np.ndarray]:
        logs = ([(row["frames"], row[name]) for row in run.training if name in row] for run in runs)
        return [np.transpose(points) for points in logs if len(points) > 1]

    if not (names := [x for x in names if any(curves(runs, x) for runs in groups.values())]):
        return None
    figure, panels = canvas.grid([name.replace("_", " ") for name in names], columns=4, height=1.7)
    lines = {}
    for name, axes in zip(names, panels, strict=True):
        for index, (label, runs) in enumerate(groups.items()):
            if own := curves(runs, name):
                frames = np.linspace(own[0][0, 0], min(curve[0, -1] for curve in own), _POINTS)
                means = np.mean([np.interp(frames, *curve) for curve in own], axis=0)
                (lines[label],) = axes.plot(frames, means, linewidth=1, **canvas.look(index))
    canvas.legend(figure, lines)
    return figure
