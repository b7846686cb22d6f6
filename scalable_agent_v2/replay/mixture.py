"""A mixture of Gaussians that grows by merging, and so never forgets.

Each new transition joins as a component of its own. Then the two nearest components are merged,
keeping their count, mean and covariance exactly, until few enough are left. So components cover
the space evenly, whatever the order of the data; a rare reward lies far from the rest and keeps a
component; and each covariance holds the local linear dynamics.
"""

from typing import Any

import numpy as np
from scipy.spatial import distance

COMPONENTS = 256
_APART = 1e12  # Added to the distance of components whose whole columns differ.


class Mixture:
    def __init__(self, width: int, whole_columns: int) -> None:
        self._whole = whole_columns
        self._counts, self._means = np.zeros(0), np.zeros((0, width))
        self._roots = np.zeros((0, width, width), np.float32)  # root @ root.T is a covariance.
        self._bounds = np.array([[np.inf], [-np.inf]]).repeat(width, axis=1)

    def fit(self, rows: np.ndarray, random: np.random.Generator) -> None:
        """Give it each row once."""
        low, high = self._bounds
        self._bounds = np.stack([np.minimum(low, rows.min(0)), np.maximum(high, rows.max(0))])
        counts = np.concatenate([self._counts, np.ones(len(rows))])
        means = np.concatenate([self._means, rows])
        covariances = np.zeros((len(means), *self._roots.shape[1:]))
        roots = self._roots.astype(float)
        covariances[: len(roots)] = roots @ roots.mT
        kept = self._merge_nearest(counts, means, covariances)
        variances, directions = np.linalg.eigh(covariances[kept])
        self._counts, self._means = counts[kept], means[kept]
        self._roots = (directions * np.sqrt(variances.clip(0))[:, None]).astype(np.float32)

    def generate(self, count: int, random: np.random.Generator) -> np.ndarray:
        chosen = random.choice(len(self._counts), count, p=self._counts / self._counts.sum())
        noise = random.standard_normal((count, self._means.shape[1], 1), np.float32)
        rows: np.ndarray = (self._means[chosen] + (self._roots[chosen] @ noise)[..., 0]).clip(
            *self._bounds
        )
        rows[:, -self._whole :] = np.rint(self._means[chosen, -self._whole :])
        return rows

    def state(self) -> dict[str, Any]:
        return {
            "sizes": self._counts,
            "means": self._means,
            "roots": self._roots,
            "bounds": self._bounds,
        }

    def load(self, state: dict[str, Any]) -> None:
        self._counts, self._means = state["sizes"], state["means"]
        self._roots, self._bounds = state["roots"], state["bounds"]

    def _merge_nearest(self, counts: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> Any:
        """Merges in place, and returns which components are left."""
        spans = self._bounds[1] - self._bounds[0]
        scales = 1 / np.where(spans > 0, spans, 1)
        scales[-self._whole :] = np.sqrt(_APART)
        distances = distance.squareform(distance.pdist(means * scales, "sqeuclidean"))
        np.fill_diagonal(distances, np.inf)
        kept = np.ones(len(counts), bool)
        while kept.sum() > COMPONENTS:
            one, other = np.unravel_index(distances.argmin(), distances.shape)
            if distances[one, other] > _APART / 2:  # Over COMPONENTS kinds of action: keep each.
                break
            share, gap = counts[other] / (counts[one] + counts[other]), means[other] - means[one]
            covariances[one] += share * (covariances[other] - covariances[one])
            covariances[one] += share * (1 - share) * np.outer(gap, gap)
            means[one] += share * gap
            counts[one] += counts[other]
            kept[other] = False
            moved = np.where(kept, np.square((means - means[one]) * scales).sum(axis=1), np.inf)
            moved[one] = np.inf
            distances[one], distances[:, one] = moved, moved
            distances[other], distances[:, other] = np.inf, np.inf
        return kept
