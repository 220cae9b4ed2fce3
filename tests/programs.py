"""Programs that only the tests need. .ci/run installs them."""

import os
import shutil

import pytest


def needs(*programs):
    """Skips a test where one is missing, except in CI."""
    missing = [name for name in programs if not shutil.which(name)]
    skip = bool(missing) and not os.environ.get("CI")
    return pytest.mark.skipif(skip, reason=f"needs {', '.join(missing)}; see .ci/run")
