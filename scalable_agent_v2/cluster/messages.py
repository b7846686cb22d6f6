"""What actor hosts and their learner send each other, and how a channel is secured."""

import ipaddress
import json
import os
import re
from pathlib import Path
from typing import Any

from tensorflow.core.example import feature_pb2

import scalable_agent_v2
from scalable_agent_v2.errors import ConfigError

SERVICE = "scalable_agent_v2.Learner"
TOKEN_VARIABLE = "SCALABLE_AGENT_TOKEN"
VERSION = f"{scalable_agent_v2.__version__}/3"  # The release, and the layout of messages.


def encode(header: dict[str, Any], *blobs: bytes) -> bytes:
    return feature_pb2.BytesList(value=[json.dumps(header).encode(), *blobs]).SerializeToString()


def decode(message: bytes) -> tuple[dict[str, Any], list[bytes]]:
    header, *blobs = feature_pb2.BytesList.FromString(message).value
    return dict(json.loads(header)), blobs


def token_for(address: str) -> bytes:
    """Returns the shared token. Only on loopback may it be empty."""
    match = re.fullmatch(r"\[?([\w.:-]+?)\]?:(\d{1,5})", address)
    if match is None or not 0 < int(match[2]) < 2**16:
        raise ConfigError(f"--learner_address is {address!r}; write host:port.")
    try:
        is_loopback = ipaddress.ip_address(match[1]).is_loopback
    except ValueError:
        is_loopback = match[1].lower() == "localhost"
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not token and not is_loopback:
        raise ConfigError(
            f"{address} is not loopback, so learner and actors need a shared secret in "
            f"{TOKEN_VARIABLE}. Make one with: openssl rand -hex 16"
        )
    return token.encode()


def read_pem(path: str) -> bytes:
    if not Path(path).is_file() or b"-----BEGIN" not in (pem := Path(path).read_bytes()):
        raise ConfigError(f"{path} is not a PEM file. TLS needs a certificate and its key.")
    return pem
