"""The secret that a learner shares with its actor hosts, and the TLS that follows from it."""

import contextlib
import datetime
import hashlib
import ipaddress
import os
import re
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import platformdirs
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from scalable_agent_v2.errors import ConfigError

TOKEN_VARIABLE = "SCALABLE_AGENT_TOKEN"
SERVER_NAME = "learner.invalid"  # A certificate vouches for the token, not for an address.


class KeyPair(NamedTuple):
    key: bytes
    certificate: bytes


def given_token() -> bytes:
    return os.environ.get(TOKEN_VARIABLE, "").strip().encode()


def token_files(address: str, logdir: str | Path | None) -> list[Path]:
    """Where a learner leaves its token: in its run's folder, and on loopback in its user's."""
    match = re.fullmatch(r"\[?([\w.:-]+?)\]?:(\d{1,5})", address)
    if match is None or not 0 < int(match[2]) < 2**16:
        raise ConfigError(f"--learner_address is {address!r}; write host:port.")
    try:
        is_loopback = ipaddress.ip_address(match[1]).is_loopback
    except ValueError:
        is_loopback = match[1].lower() == "localhost"
    files = [Path(logdir, ".actor-token")] if logdir else []
    of_user = platformdirs.user_cache_path("scalable_agent_v2") / f"actor-token-{int(match[2])}"
    return files + [of_user] * is_loopback


def new_token() -> bytes:
    return secrets.token_hex(32).encode()


@contextlib.contextmanager
def published(token: bytes, files: list[Path]) -> Iterator[None]:
    """Only this user can read the files, and they go when the learner does."""
    try:
        for path in files:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            path.touch(0o600, exist_ok=False)
            path.write_bytes(token)
        yield
    finally:
        for path in files:
            path.unlink(missing_ok=True)


def published_token(files: list[Path]) -> bytes:
    """Returns nothing until the learner has started."""
    for path in files:
        with contextlib.suppress(OSError):
            return path.read_bytes()
    return b""


def key_pair(token: bytes) -> KeyPair:
    """Both sides derive the same key, so an actor talks only to a learner that has the token.

    The certificate is public, so a slow hash makes guessing the token from it costly.
    """
    secret = hashlib.scrypt(token, salt=b"scalable_agent_v2", n=2**14, r=8, p=1, dklen=31)
    key = ec.derive_private_key(int.from_bytes(secret) + 1, ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, SERVER_NAME)])
    years = datetime.datetime(2000, 1, 1), datetime.datetime(9999, 1, 1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, *years)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(SERVER_NAME)]), critical=False)
        .sign(key, hashes.SHA256(), ecdsa_deterministic=True)
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    return KeyPair(private, certificate.public_bytes(pem))


def read_pem(path: str) -> bytes:
    if not Path(path).is_file() or b"-----BEGIN" not in (pem := Path(path).read_bytes()):
        raise ConfigError(f"{path} is not a PEM file. TLS needs a certificate and its key.")
    return pem
