"""A program: the command line, on a CPU that is split into two devices."""

import sys

from flags.main import exit_status
from scalable_agent_v2.backend import startup
from tests.cluster.one_update import split_the_cpu

if __name__ == "__main__":
    startup.start_tensorflow(parallel_ops=7)
    split_the_cpu()
    sys.exit(exit_status(sys.argv[1:]))
