import pytest

from harness import Atenea


@pytest.fixture(scope="module")
def shared(tmp_path_factory, request):
    """One service for a module, on the blocks that its `settings(home)` returns."""
    machine = Atenea(tmp_path_factory.mktemp("home"))
    machine.start(*request.module.settings(machine.home))
    yield machine
    incidents = machine.status()["unread_incidents"] and machine("incidents").stdout
    machine.clean_up()
    assert not incidents
