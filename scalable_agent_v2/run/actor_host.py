"""An actor-only host. It takes its settings from the learner, and outlives its restarts."""

import contextlib
import dataclasses
import threading
from typing import Any

import grpc
import numpy as np
import zstandard

from scalable_agent_v2.backend.signals import stop_on_signals
from scalable_agent_v2.cluster import credentials, messages
from scalable_agent_v2.environments.spaces import SharedSpec
from scalable_agent_v2.errors import ConfigError, RunError, Stopped
from scalable_agent_v2.plan import Plan
from scalable_agent_v2.resolve.names import tidy_names
from scalable_agent_v2.resolve.plans import plan_for_actor
from scalable_agent_v2.resolve.resuming import differences
from scalable_agent_v2.settings.config import FIELDS, Config
from scalable_agent_v2.settings.parts import ClusterSettings
from scalable_agent_v2.training.impala.actor import ActingNetwork, Actors

_OF_THIS_HOST = ("dataset_path", "level_cache_path", "threads_per_op", "workers_per_actor")
_CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_reconnect_backoff_ms", 2000),
    ("grpc.keepalive_time_ms", 300_000),  # Notices a learner whose host has vanished.
    ("grpc.keepalive_timeout_ms", 60_000),
]
_PASSING = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)


def serve_learner(given: Config) -> None:
    """Plays until the learner says that training has ended."""
    with stop_on_signals() as stop, contextlib.ExitStack() as resources:
        learner = resources.enter_context(contextlib.closing(_Learner(given, stop)))
        of_this_start = resources.enter_context(contextlib.ExitStack())
        request: dict[str, Any] = {"actor": given.task, "version": -1, "start": ""}
        blobs: list[bytes] = []
        try:
            while not (reply := learner.exchange(request, blobs))[0].get("is_over"):
                work, weights = reply
                if "settings" in work:  # A learner that has just started.
                    of_this_start.close()
                    plan = _own_plan(given, work["settings"], SharedSpec.from_json(work["spec"]))
                    acting = ActingNetwork(plan)
                    actors = Actors(plan, acting, stop, host=given.task)
                    of_this_start.callback(actors.close)
                    print(f"Actor {given.task} plays for {learner.address}.", flush=True)
                for variable, raw in zip(acting.policy.variables, weights, strict=bool(weights)):
                    values = np.frombuffer(raw, variable.dtype.as_numpy_dtype)
                    variable.assign(values.reshape(variable.shape))
                unrolls, episodes = actors.play(0, work["tasks"], work["frame"])
                request |= {name: work[name] for name in ("start", "version", "tasks")}
                request |= {
                    "frames": unrolls.frames.tolist(),
                    "episodes": [(*each[:3], each.info) for each in episodes],
                }
                blobs = [zstandard.ZstdCompressor(1, write_checksum=True).compress(unrolls.rows)]
        except Stopped:
            raise Stopped(stop.signal_number) from None
    print("Training has ended.")


def _own_plan(given: Config, record: dict[str, Any], spec: SharedSpec) -> Plan:
    """Takes the learner's resolved settings as they are."""
    theirs = Config(**{name: value for name, value in record.items() if name in FIELDS})
    if clashes := differences(tidy_names(given), theirs):
        raise ConfigError(f"The learner's run has other settings: {'; '.join(clashes)}.")
    own = {name: getattr(given, name) for name in _OF_THIS_HOST}
    own["precision"] = given.precision or "auto"
    return plan_for_actor(dataclasses.replace(theirs, **own, num_actors=1), spec, record)


class _Learner:
    def __init__(self, given: Config, stop: threading.Event) -> None:
        self.address, self._stop = given.learner_address or ClusterSettings.learner_address, stop
        self._files = credentials.token_files(self.address, given.logdir)
        if not (credentials.given_token() or self._files):
            raise ConfigError(
                f"An actor needs the token of the learner at {self.address}. Give the run's folder "
                f"as --logdir, or set {credentials.TOKEN_VARIABLE} to one secret on all hosts. "
                "Make one with: openssl rand -hex 16"
            )
        self._certificate = given.tls_certificate and credentials.read_pem(given.tls_certificate)
        self._token, self._channel = b"", contextlib.ExitStack()

    def exchange(
        self, header: dict[str, Any], blobs: list[bytes]
    ) -> tuple[dict[str, Any], list[bytes]]:
        """Tries until the learner answers."""
        has_said = False
        while not self._stop.is_set():
            if not isinstance(reply := self._try(messages.encode(header, *blobs)), str):
                return reply
            if not has_said:
                print(f"Waiting for the learner at {self.address}: {reply}", flush=True)
            has_said, blobs = True, []  # It may have had these unrolls already.
            self._stop.wait(0.5)
            self._connect()  # A learner that starts anew makes another token.
        raise Stopped

    def close(self) -> None:
        self._channel.close()

    def _connect(self) -> None:
        token = credentials.given_token() or credentials.published_token(self._files)
        if not token or token == self._token:
            return
        self.close()
        trust = grpc.ssl_channel_credentials(self._certificate or credentials.key_pair(token)[1])
        name = (
            []
            if self._certificate
            else [("grpc.ssl_target_name_override", credentials.SERVER_NAME)]
        )
        channel = grpc.secure_channel(self.address, trust, [*_CHANNEL_OPTIONS, *name])
        self._channel.callback(channel.close)
        self._token, self._call = token, channel.unary_unary(f"/{messages.SERVICE}/Exchange")

    def _try(self, message: bytes) -> tuple[dict[str, Any], list[bytes]] | str:
        """Returns the reply, or why there is none yet."""
        if not self._token:
            self._connect()
        if not self._token:
            return f"there is no token in {self._files[0]} yet."
        metadata = ("token-bin", self._token), ("version", messages.VERSION)
        call = self._call.future(message, metadata=metadata)
        try:
            while not self._stop.is_set():
                with contextlib.suppress(grpc.FutureTimeoutError):
                    return messages.decode(call.result(timeout=0.2))
        except grpc.RpcError as error:
            is_stranger = "CERTIFICATE_VERIFY_FAILED" in error.details()
            is_stranger |= error.code() == grpc.StatusCode.UNAUTHENTICATED
            if is_stranger and credentials.given_token():
                raise ConfigError(
                    f"The learner at {self.address} has another {credentials.TOKEN_VARIABLE}, or "
                    "another --tls_certificate. Give both sides the same."
                ) from None
            if error.code() in _PASSING or is_stranger:  # The token's file may be an old one.
                return str(error.details())
            kind = ConfigError if error.code() == grpc.StatusCode.FAILED_PRECONDITION else RunError
            raise kind(f"The learner refuses this actor: {error.details()}") from None
        raise Stopped
