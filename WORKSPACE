workspace(name = "scalable_agent_v2")

load("//deploy:native_rules.bzl", "native_rules")
load("//deploy:tensorflow.bzl", "installed_tensorflow")

installed_tensorflow(name = "tensorflow")

native_rules(
    name = "rules_cc",
    language = "cc",
    rules = ["cc_binary", "cc_library", "cc_toolchain", "cc_toolchain_suite"],
)

native_rules(
    name = "rules_java",
    language = "java",
    rules = ["java_binary", "java_import", "java_library", "java_runtime", "java_toolchain"],
)
