import sys

import pytest

if __name__ == "__main__":
    status = pytest.main(["-p", "no:cacheprovider", *sys.argv[1:]])
    sys.exit(0 if status == pytest.ExitCode.NO_TESTS_COLLECTED else status)  # A missing extra.
