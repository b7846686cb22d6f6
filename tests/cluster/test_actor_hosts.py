import contextlib
import json
import os
import socket
import subprocess
import threading
import time
from pathlib import Path

import grpc
import pytest

from flags.main import exit_status
from scalable_agent_v2 import Config
from scalable_agent_v2.cluster import credentials, messages
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.resolve.plans import resolve
from scalable_agent_v2.run.actor_host import serve_learner
from scalable_agent_v2.training.impala.actor import ActingNetwork
from scalable_agent_v2.training.impala.remote_actors import RemoteActors
from tests.helpers import (
    ROOT,
    ended,
    final_return,
    rows,
    saved_frames,
    started,
    wait_for,
    weights,
    world,
)

OPTIONS = ("grpc.enable_http_proxy", 0), ("grpc.ssl_target_name_override", credentials.SERVER_NAME)


@pytest.fixture
def address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"localhost:{free.getsockname()[1]}"


@pytest.mark.slow
def test_a_learner_learns_from_an_actor_over_tls_and_then_dismisses_it(address, monkeypatch):
    monkeypatch.setenv(credentials.TOKEN_VARIABLE, "our secret")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out ours.pem"
    command += " -subj /CN=localhost"
    subprocess.run(command.split(), check=True, capture_output=True)
    shared = {"task": 0, "learner_address": address, "tls_certificate": "ours.pem"}
    flags = [f"--{name}={value}" for name, value in shared.items()]
    with started("--job_name=actor", *flags) as actor:
        settings = {"learning_rate": 0.01, "unroll_length": 4, "tls_key": "key.pem", **shared}
        assert final_return("Match", 8000, **settings) > 0.9
        assert "Training has ended" in ended(actor, seconds=30)
    assert subprocess.run(["grep", "-rq", "our secret", "run"]).returncode == 1


@pytest.mark.parametrize(
    "method", [None, pytest.param("ewc,tests.methods.samples:KeepRecent", marks=pytest.mark.slow)]
)
def test_the_two_commands_of_the_docs_train_on_an_actor_host(address, method):
    page = (ROOT / "docs/cluster.md").read_text().replace("\\\n", "")
    learning, acting = (
        line.replace("10.0.0.1:8000", address).replace("runs/shared", "run").split()[2:]
        for line in page.splitlines()
        if line.startswith("python experiment.py --job_name=")
    )
    learning += ["--frames_per_task=3000", "--evaluations_per_phase=0"]
    with started(*acting) as actor:
        assert exit_status(learning + [f"--method={method}"] * bool(method)) == 0
        assert "Training has ended" in ended(actor, seconds=30)
    saved, last = weights(), rows("training")[-1]
    assert saved["frames"] >= 18_000
    if method is None:
        assert json.loads(Path("run/summary.json").read_text())["method"].startswith("clear(")
        assert last["policy_cloning_loss"] > 0
    else:
        assert min(last["replay_shares"].values()) > 0 and last["ewc_loss"] > 0


def test_bad_messages_are_refused_and_the_learner_goes_on(address, monkeypatch):
    monkeypatch.setenv(credentials.TOKEN_VARIABLE, "right")
    plan = resolve(Config(level_name=world("Match"), task=0, learner_address=address))
    learner = RemoteActors(plan, ActingNetwork(plan), threading.Event())
    learner._server.start()
    trust = grpc.ssl_channel_credentials(credentials.key_pair(b"right").certificate)
    channel = grpc.secure_channel(address, trust, OPTIONS)
    hello = {"actor": 0, "version": -1, "start": ""}

    def send(message, token=b"right", version=messages.VERSION):
        call = channel.unary_unary(f"/{messages.SERVICE}/Exchange")
        try:
            return call(message, 30, (("token-bin", token), ("version", version)))
        except grpc.RpcError as error:
            return error.code().name

    with contextlib.closing(learner), channel:
        assert send(messages.encode(hello), token=b"wrong") == "UNAUTHENTICATED"
        assert send(messages.encode(hello), version="0") == "FAILED_PRECONDITION"
        assert send(b"noise") == "INVALID_ARGUMENT"
        assert send(bytes(2**23)) == "RESOURCE_EXHAUSTED"
        work, blobs = messages.decode(send(messages.encode(hello)))
        assert work["settings"]["level_name"] == world("Match") and blobs
        assert send(messages.encode(hello | work, b"no unrolls")) == "INVALID_ARGUMENT"


def test_by_default_the_learner_speaks_only_tls_and_only_its_user_has_the_token(address):
    plan = resolve(Config(level_name=world("Match"), task=0, learner_address=address, logdir="run"))
    files = credentials.token_files(address, "run")
    with contextlib.closing(RemoteActors(plan, ActingNetwork(plan), threading.Event())) as learner:
        learner._server.start()
        assert [path.stat().st_mode & 0o777 for path in files] == [0o600, 0o600]
        token = credentials.published_token(files[:1])
        trust = grpc.ssl_channel_credentials(credentials.key_pair(token).certificate)
        channels = (
            grpc.insecure_channel(address, OPTIONS),
            grpc.secure_channel(address, trust, OPTIONS),
        )
        for channel, refusal in zip(channels, ("UNAVAILABLE", "UNAUTHENTICATED"), strict=True):
            with channel, pytest.raises(grpc.RpcError, match=refusal):
                channel.unary_unary(f"/{messages.SERVICE}/Exchange")(b"", 10)
        with pytest.MonkeyPatch.context() as patch, pytest.raises(ConfigError, match="has another"):
            patch.setenv(credentials.TOKEN_VARIABLE, "a guess")
            serve_learner(Config(task=0, learner_address=address))
    assert not any(path.exists() for path in files)


def test_off_loopback_the_token_comes_from_the_runs_folder_alone():
    assert credentials.token_files("learner.invalid:8000", "run") == [Path("run/.actor-token")]
    assert credentials.token_files("learner.invalid:8000", None) == []


@pytest.mark.parametrize(
    "nodes, flags, starts",
    [(1, [], True), (2, [], False), (2, ["--strategy=mirrored"], False)]
    + [(2, ["--strategy", "Multi-Worker"], True)],
)
def test_the_job_script_opens_tensorflows_ports_only_when_asked(nodes, flags, starts):
    Path("srun").write_text('#!/bin/sh\necho "$@"\n')
    Path("srun").chmod(0o755)
    job = {"SLURM_JOB_NUM_NODES": str(nodes), "SLURM_CPUS_PER_TASK": "1"}
    job["PATH"] = f"{Path.cwd()}:{os.environ['PATH']}"
    command = ["bash", ROOT / "deploy/train.sbatch", *flags]
    done = subprocess.run(command, env=job, capture_output=True, text=True)
    assert done.returncode == (0 if starts else 2)
    assert done.stdout.strip().endswith(" ".join(["scalable-agent", *flags])) == starts


@pytest.mark.slow
def test_actors_outlive_a_killed_actor_a_killed_learner_and_a_partition(hosts):
    def start(host, *flags):
        flags += (f"--learner_address={hosts[0].address}:8000",)
        return started(*flags, "--logdir=run", prefix=host.prefix)

    def progress(*processes):
        before = saved_frames()
        wait_for(lambda: saved_frames() > before + 2000, *processes)

    flags = "--job_name=learner", "--task=0", "--level_name=tests.worlds:Match"
    flags += "--checkpoint_seconds=1", "--method=anchor", "--total_environment_frames=1e7"
    with start(hosts[1], "--job_name=actor", "--task=0") as actor:
        with start(hosts[0], *flags) as learner:
            with start(hosts[1], "--job_name=actor", "--task=1") as doomed:
                wait_for(lambda: "plays for" in doomed.log.read_text(), doomed, learner)
                progress(actor, learner)
            progress(actor, learner)
            hosts[1].set_cable("down")
            time.sleep(10)
            hosts[1].set_cable("up")
            progress(actor, learner)
        with start(
            hosts[0], *flags, f"--total_environment_frames={saved_frames() + 5000}"
        ) as learner:
            ended(learner)
        assert ended(actor, seconds=30).count("plays for") == 2
