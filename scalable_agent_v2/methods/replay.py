"""Experience replay from a reservoir (Isele and Cosgun 2018), with no further loss."""

from collections.abc import Sequence
from typing import ClassVar

from scalable_agent_v2.methods.protocol import Method, has_hook, setting

_MOST_BESIDE_FRESH = 0.9  # It makes a batch ten times as large.


class Replay(Method):
    """Swaps a share of each batch for a uniform sample of all unrolls so far."""

    replay_ratio: float = setting(0.5, "Share of each batch that is replayed.", low=0, high=1)
    replay_capacity_frames: int | None = setting(
        None, "Size of the replay. None is half of the run's frames.", low=1, high=1e15
    )
    # Unrolls of earlier phases that each update gets as `batch.past`, beside its own rows. In the
    # first phase there are none, and `is_replayed` is 0 for all of its rows.
    past_batch_size: ClassVar[int] = 0
    # Whether the batch grows by its replayed rows, so that no fresh row makes way for them.
    keeps_fresh: ClassVar[bool] = False

    def check(self, methods: Sequence[Method]) -> None:
        draws = (
            has_hook(x, hook) for x in methods for hook in ("replay_priorities", "replay_draw")
        )
        if not self.replay_ratio and (not self.past_batch_size or any(draws)):
            raise ValueError("with replay_ratio=0 it does nothing. For no replay: --method=none.")
        if self.keeps_fresh and self.replay_ratio > _MOST_BESIDE_FRESH:
            raise ValueError(
                "with keeps_fresh the batch grows by its replayed rows; give a replay_ratio "
                f"between 0 and {_MOST_BESIDE_FRESH}, or keeps_fresh=False."
            )
