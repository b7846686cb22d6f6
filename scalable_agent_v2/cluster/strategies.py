"""Makes the `tf.distribute` strategy that the settings name."""

import functools
import os
from typing import Any

import tensorflow as tf

from scalable_agent_v2.backend import devices
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.settings.parts import ClusterSettings

_FIRST_PORT, _PORTS_OF_A_STEP, _STEPS = 10_000, 16, 1250  # Below Linux's ephemeral ports.


def strategy_of(cluster: ClusterSettings) -> Any | None:
    """Returns None for one device. A strategy over hosts must be made before any op has run."""
    name = cluster.strategy if cluster.batch_size else "one_device"
    if name == "auto":  # As many of the GPUs as divide the batch.
        gpus = devices.gpus()
        count = max(x for x in range(1, max(len(gpus), 1) + 1) if cluster.batch_size % x == 0)
        return _mirrored(tuple(gpus[:count])) if count > 1 else None
    if name == "one_device":
        return None
    if name == "mirrored":
        cpus = [device.name for device in tf.config.list_logical_devices("CPU")]
        if len(names := devices.gpus() or cpus) == 1:
            return None  # A strategy's graph cannot run on the executor that one device uses.
        strategy = _mirrored(tuple(names))
    else:
        strategy = _over_hosts() if name == "multi_worker" else _on_a_tpu()
    if cluster.batch_size % (replicas := strategy.num_replicas_in_sync):
        raise ConfigError(
            f"--batch_size={cluster.batch_size} cannot be shared among {replicas} devices; give a "
            f"multiple of {replicas}, or --strategy=one_device."
        )
    return strategy


def learning_devices(cluster: ClusterSettings) -> list[str]:
    """Returns those of this host."""
    strategy = strategy_of(cluster)
    return list(strategy.extended.worker_devices) if strategy else [devices.for_acting()]


def device_for_batches(cluster: ClusterSettings) -> str | None:
    """Returns where to prefetch them. With a strategy each device takes its rows from the host."""
    return None if strategy_of(cluster) or not devices.gpus() else devices.for_acting()


def slurm_port() -> int:
    """Every task of a step finds the same, and two jobs that share a node other ones."""
    job, step = (int(os.environ.get(f"SLURM_{name}_ID", 0)) for name in ("JOB", "STEP"))
    return _FIRST_PORT + (job + 617 * step) % _STEPS * _PORTS_OF_A_STEP


@functools.cache
def _mirrored(names: tuple[str, ...]) -> Any:
    return tf.distribute.MirroredStrategy(list(names))


@functools.cache
def _over_hosts() -> Any:
    resolvers, experimental = tf.distribute.cluster_resolver, tf.distribute.experimental
    gpus = len(tf.config.list_physical_devices("GPU"))
    resolver = resolvers.TFConfigClusterResolver() if "TF_CONFIG" in os.environ else _slurm(gpus)
    ways = experimental.CommunicationImplementation  # Left to itself, it takes the ring over gRPC.
    options = experimental.CommunicationOptions(implementation=ways.NCCL if gpus else ways.RING)
    return tf.distribute.MultiWorkerMirroredStrategy(resolver, communication_options=options)


@functools.cache
def _on_a_tpu() -> Any:
    if not tf.config.list_physical_devices("TPU"):
        raise ConfigError("--strategy=tpu finds no TPU. Run it on a TPU VM: see deploy/tpu.md.")
    resolver = tf.distribute.cluster_resolver.TPUClusterResolver("local")
    tf.tpu.experimental.initialize_tpu_system(resolver)
    return tf.distribute.TPUStrategy(resolver)


def _slurm(gpus: int) -> Any:
    # TensorFlow's own shares out a node's GPUs, and fails with none. Slurm has done that already.
    resolvers = tf.distribute.cluster_resolver
    slurm = resolvers.SlurmClusterResolver(
        port_base=slurm_port(), gpus_per_node=2**16, gpus_per_task=1, auto_set_gpu=False
    )
    cluster = slurm.cluster_spec()
    return resolvers.SimpleClusterResolver(
        cluster, "", *slurm.get_task_info(), num_accelerators={"GPU": gpus}, rpc_layer="grpc"
    )
