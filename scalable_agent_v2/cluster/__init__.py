"""Many devices and many hosts, on tf.distribute and gRPC."""
