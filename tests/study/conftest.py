import pytest

import outrider
from tests.study.smoke import SMOKE, TINY


@pytest.fixture(scope="session")
def smoke(tmp_path_factory):
    """The smoke study, unbroken and on this machine: what every other way of running it must reproduce."""
    return outrider.run_study(SMOKE, out=tmp_path_factory.mktemp("smoke"), settings=TINY, workers=1, quiet=True)
