"""Tasks, the spec that they share, and the processes that play them. No TensorFlow here."""
