import os
from pathlib import Path

import pytest

from tests.support.lab.site import Site


@pytest.fixture(scope="session")
def running_site(isolated, tmp_path_factory):
    """HPCSTACK_TEST_SITE and HPCSTACK_TEST_STATE name one that is up already, as for `cluster`."""
    if running := os.environ.get("HPCSTACK_TEST_SITE"):
        made = Site(Path(running), {"XDG_STATE_HOME": os.environ["HPCSTACK_TEST_STATE"]})
        made.edit().apply()
        yield made
        return
    made = Site(tmp_path_factory.mktemp("site")).edit()
    try:
        made.bake().apply()
        yield made
    finally:
        made.run("destroy", "--yes", "--allow-data-loss")


@pytest.fixture
def site(running_site):
    yield running_site
    running_site.edit()
    running_site.as_user("ada", "squeue -ho %F | sort -u | xargs -r sudo scancel")
