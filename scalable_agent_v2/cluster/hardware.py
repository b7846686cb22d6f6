"""What a run really computes on, as it prints and stores it."""

import logging
from typing import Any

import tensorflow as tf

from scalable_agent_v2.backend import devices, gpus
from scalable_agent_v2.cluster.strategies import learning_devices
from scalable_agent_v2.environments.spaces import SharedSpec
from scalable_agent_v2.settings.parts import ClusterSettings, NetworkSettings

_log = logging.getLogger(__name__)


def announce(
    cluster: ClusterSettings, network: NetworkSettings, spec: SharedSpec
) -> dict[str, Any]:
    """Returns the devices and the precision, for config.json."""
    names = devices.described(used := learning_devices(cluster))
    has_images = any(each.kind == "image" for each in spec.inputs)
    precision = devices.precision_of(network) if has_images else "float32"
    line = f"Devices: {', '.join(names)}. Precision: {precision}"
    if cluster.strategy == "tpu":
        line += "; a TPU rounds every product's factors to bfloat16"
    elif devices.gpus() and tf.config.experimental.tensor_float_32_execution_enabled():
        line += "; GPUs since Ampere round float32 factors to TF32"
    elif not devices.gpus():
        line += ". There is no GPU in use"
    print(f"{line}.", flush=True)
    is_meant = cluster.strategy == "mirrored" or gpus.is_one_wasted()
    if is_meant and cluster.strategy != "tpu" and not devices.gpus():
        _log.warning("TensorFlow has no GPU, so this runs on the CPU: %s.", gpus.why_unused())
    if cluster.strategy == "auto" and len(used) < (count := len(devices.gpus())):
        advice = f"a --batch_size that {count} divides" if cluster.batch_size else "a study"
        _log.warning("This run uses %d of %d GPUs. To use all, give %s.", len(used), count, advice)
    return {"devices": names, "precision": precision}
