"""Memories of past experience."""
