"""What actor hosts and their learner send each other."""

import json
from typing import Any

from tensorflow.core.example import feature_pb2

import scalable_agent_v2

SERVICE = "scalable_agent_v2.Learner"
VERSION = f"{scalable_agent_v2.__version__}/3"  # The release, and the layout of messages.


def encode(header: dict[str, Any], *blobs: bytes) -> bytes:
    return feature_pb2.BytesList(value=[json.dumps(header).encode(), *blobs]).SerializeToString()


def decode(message: bytes) -> tuple[dict[str, Any], list[bytes]]:
    header, *blobs = feature_pb2.BytesList.FromString(message).value
    return dict(json.loads(header)), blobs
