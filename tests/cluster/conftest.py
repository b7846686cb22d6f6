import json
import os
import shutil
import subprocess
import types

import pytest


@pytest.fixture
def hosts():
    """Two linked network namespaces, since tf.distribute listens on every interface."""
    names, addresses = [f"sa{os.getpid()}{side}" for side in "ab"], ["10.77.0.1", "10.77.0.2"]

    def ip(command):
        subprocess.run(["ip", *command.split()], check=True, capture_output=True)

    def tf_config(index):
        cluster = {"worker": [f"{address}:2222" for address in addresses]}
        return json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})

    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", names[0]]).returncode:
        pytest.skip("needs iproute2, and the right to make network namespaces")
    try:
        ip(f"netns add {names[1]}")
        ip(f"link add cable netns {names[0]} type veth peer name cable netns {names[1]}")
        for name, address in zip(names, addresses, strict=True):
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
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)
