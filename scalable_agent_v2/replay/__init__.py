"""Memories of past experience. `replay.Replay` says how they are put together."""
