workspace(name = "scalable_agent_v2")

load("//deploy:tensorflow.bzl", "installed_tensorflow")

installed_tensorflow(name = "tensorflow")
