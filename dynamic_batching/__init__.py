"""Runs concurrent calls of a TensorFlow function as one batch.

@dynamic_batching.batch_fn
def infer(frames):  # Sees the rows of every caller that is waiting.
    return network(frames)
"""

from dynamic_batching.batching import batch_fn, batch_fn_with_options

__all__ = ["batch_fn", "batch_fn_with_options"]
