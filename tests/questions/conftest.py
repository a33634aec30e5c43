import pytest

from tests.questions.asking_server import asking_server


@pytest.fixture(scope="package")
def askers(reach):
    with asking_server("2025") as old, asking_server("2026") as new:
        yield {"2025": old, "2026": new}
        # The gateway is shared, and would keep its sessions with them.
        reach.configure({"tools": []})


@pytest.fixture(params=["2025", "2026"])
def asker(request, askers):
    askers[request.param].reset()
    yield askers[request.param]
    askers[request.param].go_on.set()
