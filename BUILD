load("@tensorflow//:flags.bzl", "COMPILE_FLAGS")

cc_binary(
    name = "dynamic_batching/batcher.so",
    srcs = ["dynamic_batching/batcher.cc", "dynamic_batching/batcher.h"],
    copts = COMPILE_FLAGS + ["-O2", "-DNDEBUG", "-w"],
    linkshared = True,
    deps = ["@tensorflow"],
)

py_library(
    name = "batching",
    srcs = glob(["dynamic_batching/*.py"]),
    data = ["dynamic_batching/batcher.cc", "dynamic_batching/batcher.h", ":dynamic_batching/batcher.so"],
)

py_library(
    name = "library",
    srcs = glob(["scalable_agent_v2/**/*.py"]),
    data = glob([
        "scalable_agent_v2/**/*.cc",
        "scalable_agent_v2/**/*.h",
        "scalable_agent_v2/presets/*",
        "scalable_agent_v2/report/page.html",
        "scalable_agent_v2/study/league_rows/*",
    ]),
    deps = [":batching"],
)

py_binary(
    name = "experiment",
    srcs = ["experiment.py"] + glob(["flags/*.py"]),
    data = glob(["flags/presets/*"]),
    deps = [":library"],
)

[
    py_test(
        name = path[len("tests/"):-len(".py")],
        size = "large",
        srcs = ["tests/bazel_main.py"],
        args = [path],
        data = glob(
            ["tests/**", "examples/*", "benchmarks/*.toml", "benchmarks/*.flags", "docs/**"],
            exclude = ["**/*.pyc"],
        ) + ["pyproject.toml", ":experiment", "//deploy:study.sbatch", "//deploy:train.sbatch"],
        main = "tests/bazel_main.py",
        deps = [":library"],
    )
    for path in glob(["tests/**/test_*.py"])
]
