"""The scripts in deploy/, on a real Slurm whose two nodes are network namespaces."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT, rows, saved_frames, wait_for

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("slurmd"), reason="needs slurmctld and slurmd"),
]
CONFIGURATION = """
ClusterName=test
SlurmctldHost={controller}(10.77.0.1)
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
MpiDefault=none
SelectType=select/cons_tres
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SlurmdParameters=config_overrides
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
GresTypes=gpu
NodeName=10.77.0.[1-2] CPUs=8 Gres=gpu:1
PartitionName=ordinary Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
"""
SAYS_WHAT_IT_HAS = 'echo "CPUs $SLURM_CPUS_PER_TASK, GPU ${CUDA_VISIBLE_DEVICES-none}"'


@pytest.fixture
def slurm(hosts, monkeypatch):
    """Returns a function that runs one of Slurm's commands."""
    folder, controller = Path.cwd(), socket.gethostname().partition(".")[0]
    Path("slurm.conf").write_text(CONFIGURATION.format(folder=folder, controller=controller))
    Path("cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # Unused, but it must name one.
    Path("gres.conf").write_text("Name=gpu File=/dev/null Flags=nvidia_gpu_env\n")
    program = shlex.join([sys.executable, str(ROOT / "experiment.py")])
    Path("scalable-agent").write_text(f'#!/bin/sh\n{SAYS_WHAT_IT_HAS}\nexec {program} "$@"\n')
    Path("scalable-agent").chmod(0o755)
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)

    def call(*command):
        return subprocess.check_output([*hosts[0].prefix, *command], text=True).strip()

    commands = [[*hosts[0].prefix, "slurmctld", "-D"]]
    commands += [[*host.prefix, "slurmd", "-D", "-N", host.address] for host in hosts]
    daemons = [subprocess.Popen(command) for command in commands]
    try:
        wait_for(
            lambda: call("sinfo", "-h", "-p", "ordinary", "-o", "%D %t") == "2 idle", seconds=20
        )
        yield call
        call("scancel", "--partition=ordinary")
        wait_for(lambda: not call("squeue", "-h"))
    finally:
        for daemon in daemons:
            daemon.terminate()
            daemon.wait()


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_job_saves_and_goes_on_when_it_is_pre_empted_or_out_of_time(slurm, nodes):
    flags = "--level_name=tests.worlds:Match", "--method=anchor", "--logdir=run"
    flags += "--total_environment_frames=1e8", "--checkpoint_seconds=1000"
    flags += ("--strategy=multi_worker",) * (nodes > 1)
    script = ROOT / "deploy" / "train.sbatch"
    job = slurm("sbatch", "--parsable", f"--nodes={nodes}", "--output=job.log", script, *flags)
    interruptions = [
        ("srun", "--partition=urgent", "--nodes=2", "--exclusive", "true"),
        ("scancel", "--batch", "--signal=USR1", job),  # As it comes before the time limit.
    ]
    for count, interruption in enumerate(interruptions, 1):
        start = saved_frames()
        wait_for(lambda x=start: any(row["frames"] > x for row in rows("training")))
        reached = rows("training")[-1]["frames"]
        slurm(*interruption)
        wait_for(lambda: slurm("squeue", "-h", "-j", job, "-o", "%T") == "PENDING")
        assert saved_frames() >= reached, Path("job.log").read_text()
        assert f"Restarts={count}" in slurm("scontrol", "show", "job", job)
        slurm("scontrol", "update", f"JobId={job}", "StartTime=now")  # Or it waits two minutes.
    assert Path("run/replay-1.sqlite").exists() == (nodes == 2)
    assert "Traceback" not in (log := Path("job.log").read_text()) and "CPUs 8, GPU 0" in log


def test_an_array_job_runs_a_study(slurm):
    Path("pair.toml").write_text('[conditions.none]\n[conditions.half]\nmethod = "clear"\n')
    flags = "--study=pair.toml", "--seeds=1", "--level_name=tests.worlds:Match"
    flags += ("--total_environment_frames=2000",)
    slurm(
        "sbatch", "--wait", "--array=0-1", "--gres=none", ROOT / "deploy" / "study.sbatch", *flags
    )
    summaries = [json.loads(path.read_text()) for path in Path("runs").glob("*/summary.json")]
    assert len(summaries) == 2 and all(each["frames"] >= 2000 for each in summaries)
    logs = [path.read_text() for path in Path().glob("slurm-*.out")]
    assert len(logs) == 2 and all("1 runs" in log and "CPUs 4, GPU none" in log for log in logs)
    table = Path("runs/pair/results.csv").read_text()
    assert "none" in table and "half" in table
