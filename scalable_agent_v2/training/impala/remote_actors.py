"""The learner's side of actor-only hosts: a gRPC server that stands in for `Actors`."""

import contextlib
import dataclasses
import hmac
import logging
import math
import queue
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
import numpy as np
import zstandard

from scalable_agent_v2.cluster import credentials, messages
from scalable_agent_v2.errors import ConfigError, Stopped
from scalable_agent_v2.plan import Plan
from scalable_agent_v2.structs import SUCCESS, Episode, Unrolls
from scalable_agent_v2.training.impala.actor import ActingNetwork, Delivery

MAX_ACTOR_HOSTS = 1024
_SECONDS_TO_SAY_GOODBYE, _SECONDS_BETWEEN_REMINDERS = 15.0, 60.0
_log = logging.getLogger(__name__)


class RemoteActors:
    """An actor is answered once its unrolls are in the queue, so a slow learner holds it back."""

    def __init__(self, plan: Plan, acting: ActingNetwork, stop: threading.Event) -> None:
        cluster = plan.cluster
        if plan.record["python_factories"]:
            raise ConfigError("Actor hosts cannot get Python functions. Name the tasks module:Id.")
        self._plan, self._acting, self._stop = plan, acting, stop
        self._address = cluster.learner_address
        files = credentials.token_files(self._address, plan.folder.path)
        self._token = credentials.given_token() or credentials.new_token()
        self._resources = contextlib.ExitStack()
        self._shape = plan.acting.environments_per_actor, acting.codec.row_bytes
        self._queue: queue.Queue[Delivery] = queue.Queue(
            max(cluster.batch_size // self._shape[0], 1)
        )
        self._lock, self._is_over = threading.Lock(), False
        self._frame, self._weights = 0, (-1, [b""])
        self._playing: set[int] = set()
        self._start = str(time.time_ns())  # Tells this learner from one that was restarted.
        self._pool = ThreadPoolExecutor(MAX_ACTOR_HOSTS, "learner-server")
        most_episodes = self._shape[0] * plan.acting.unroll_length
        limit = 2 * math.prod(self._shape) + 2**20
        limit += 200 * most_episodes * (2 + len(plan.options.info_keys))
        self._server = grpc.server(
            self._pool,
            options=[("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", limit)],
            maximum_concurrent_rpcs=MAX_ACTOR_HOSTS,
        )
        handler = {"Exchange": grpc.unary_unary_rpc_method_handler(self._exchange)}
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(messages.SERVICE, handler)]
        )
        pair: tuple[bytes, ...] = credentials.key_pair(self._token)
        if cluster.tls_key:
            pair = tuple(map(credentials.read_pem, (cluster.tls_key, cluster.tls_certificate)))
        try:
            self._server.add_secure_port(self._address, grpc.ssl_server_credentials([pair]))
        except RuntimeError:
            raise ConfigError(
                f"Cannot listen on {self._address}. Check that it is this host's and free, and "
                "that any TLS key fits its certificate."
            ) from None
        if not credentials.given_token():  # Only now, since another learner may hold the port.
            self._resources.enter_context(credentials.published(self._token, files))

    def deliveries(self, start_frame: int) -> Iterator[Delivery]:
        self._frame = start_frame
        self._server.start()
        print(f"Waiting for actors on {self._address}.", flush=True)
        reminder = time.monotonic() + _SECONDS_BETWEEN_REMINDERS
        while not self._stop.is_set():
            try:
                yield self._queue.get(timeout=0.1)
            except queue.Empty:
                if time.monotonic() < reminder:
                    continue
                _log.warning("No actor has delivered for a minute. Are they running?")
            reminder = time.monotonic() + _SECONDS_BETWEEN_REMINDERS
        raise Stopped

    def dismiss(self) -> None:
        """Tells the actors that training has ended."""
        self._is_over, deadline = True, time.monotonic() + _SECONDS_TO_SAY_GOODBYE
        while self._playing and time.monotonic() < deadline:
            time.sleep(0.05)

    def close(self) -> None:
        self._server.stop(grace=0.5).wait()
        self._pool.shutdown()
        self._resources.close()

    def _exchange(self, request: bytes, context: Any) -> bytes:
        metadata = dict(context.invocation_metadata())
        if not hmac.compare_digest(metadata.get("token-bin", b""), self._token):
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "Its token differs.")
        if metadata.get("version") != messages.VERSION:
            context.abort(
                grpc.StatusCode.FAILED_PRECONDITION, f"It runs version {messages.VERSION}."
            )
        try:
            header, blobs = messages.decode(request)
            actor, version = int(header["actor"]), int(header["version"])
            is_ours = header["start"] == self._start
            delivery = self._checked(header, blobs[0]) if is_ours and blobs else None
        except Exception:  # Whatever is wrong with it, the learner goes on.
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "The message is malformed.")
        self._playing.add(actor)
        while delivery is not None and context.is_active() and not self._is_over:
            try:
                self._queue.put(delivery, timeout=0.1)
            except queue.Full:
                continue
            with self._lock:
                self._frame += int(delivery[0].frames.sum())
            break
        if self._is_over:
            self._playing.discard(actor)
            return messages.encode({"is_over": True})
        return self._next_work(actor, version if is_ours else None)

    def _next_work(self, actor: int, their_version: int | None) -> bytes:
        plan, size = self._plan, self._shape[0]
        with self._lock:
            if self._weights[0] != (version := self._acting.version):
                self._weights = version, [each.numpy().tobytes() for each in self._acting.read()]
            (version, weights), frame = self._weights, self._frame
        own = range(actor * size, (actor + 1) * size)
        tasks = plan.schedule.assign(frame, own, plan.acting.num_actors * size)
        header = {"start": self._start, "version": version, "frame": frame, "tasks": tasks}
        if their_version is None:
            header["settings"] = plan.record
            header["spec"] = dataclasses.asdict(plan.spec)
        return messages.encode(header, *(weights if version != their_version else ()))

    def _checked(self, header: dict[str, Any], compressed: bytes) -> Delivery:
        size = self._shape[0]
        raw = (
            zstandard.ZstdDecompressor().stream_reader(compressed).read(math.prod(self._shape) + 1)
        )
        rows = np.frombuffer(raw, np.uint8).reshape(self._shape)
        tasks = np.array([self._plan.task_places[name] for name in header["tasks"]]).reshape(size)
        frames = np.array(header["frames"], np.int64).reshape(size)
        names = SUCCESS, *(f"info/{key}" for key in self._plan.options.info_keys)
        episodes = [
            Episode(task, float(r), int(n), 0, info={x: float(info[x]) for x in names if x in info})
            for task, r, n, info in header["episodes"]
        ]
        if not (
            0 <= frames.min() <= frames.max() <= self._plan.acting.unroll_frames
            and all(e.task in self._plan.tasks for e in episodes)
            and all(math.isfinite(x) for e in episodes for x in (e.raw_return, *e.info.values()))
        ):
            raise ValueError
        return Unrolls(rows, tasks, frames, np.full(size, header["version"], np.int64)), episodes
