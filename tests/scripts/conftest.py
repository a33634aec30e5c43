from functools import partial

import pytest

from tests.support.scripts import run_script, shop


@pytest.fixture
def run(reach, backend):
    """Submit code to a gateway with the shop's tools, and give the script's result."""
    reach.configure(shop(backend.url))
    return partial(run_script, reach)


@pytest.fixture
def finance(reach, own):
    return reach.key(f"{own}-finance", roles=["finance"])
