"""Links the TensorFlow that python3 has installed: an op loads only in the one it was built for."""

_ASK = "import tensorflow as tf; c = tf.sysconfig; print(c.get_include(), c.get_lib(), *c.get_compile_flags()[1:], sep='\\n')"

def _link(context):
    answer = context.execute(["python3", "-c", _ASK])
    if answer.return_code:
        fail("python3 cannot import TensorFlow. Activate .venv first.\n" + answer.stderr)
    lines = answer.stdout.splitlines()
    context.symlink(lines[0], "include")
    context.symlink(lines[1] + "/libtensorflow_framework.so.2", "libtensorflow_framework.so.2")
    context.file("flags.bzl", "COMPILE_FLAGS = %r\n" % lines[2:])
    context.file("BUILD", """
cc_library(
    name = "tensorflow",
    srcs = ["libtensorflow_framework.so.2"],
    hdrs = glob(["include/**"], exclude = ["include/**/* *"]),
    includes = ["include"],
    visibility = ["//visibility:public"],
)
""")

installed_tensorflow = repository_rule(_link, environ = ["PATH"], local = True)
