import json
import os
import shutil
import subprocess
import types

import pytest


def ip(command):
    subprocess.run(["ip", *command.split()], check=True, capture_output=True)


def linked_namespaces(count):
    """Hosts on a switch of their own, since tf.distribute listens on every interface."""
    switch, *names = (f"sa{os.getpid()}-{index}" for index in range(count + 1))
    addresses = [f"10.77.0.{index + 1}" for index in range(count)]

    def tf_config(index):
        cluster = {"worker": [f"{address}:2222" for address in addresses]}
        return json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})

    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", switch]).returncode:
        pytest.skip("needs iproute2, and the right to make network namespaces")
    try:
        ip(f"-n {switch} link add switch up type bridge")
        for index, (name, address) in enumerate(zip(names, addresses, strict=True)):
            ip(f"netns add {name}")
            ip(f"link add cable netns {name} type veth peer name port{index} netns {switch}")
            ip(f"-n {switch} link set port{index} master switch up")
            ip(f"-n {name} address add {address}/24 dev cable")
            ip(f"-n {name} link set cable up")
            ip(f"-n {name} link set lo up")
        yield [
            types.SimpleNamespace(
                prefix=["ip", "netns", "exec", name],
                address=addresses[index],
                tf_config=tf_config(index),
                set_cable=lambda state, name=name: ip(f"-n {name} link set cable {state}"),
            )
            for index, name in enumerate(names)
        ]
    finally:
        for name in (*names, switch):
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


@pytest.fixture
def hosts():
    yield from linked_namespaces(2)


@pytest.fixture
def three_hosts():
    yield from linked_namespaces(3)
