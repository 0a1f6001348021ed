import pytest

from stand_in import Desk


@pytest.fixture(scope="session")
def _service(tmp_path_factory):
    desk = Desk(tmp_path_factory.mktemp("home"))
    desk.start("")
    yield desk
    desk.clean_up()


@pytest.fixture
def desk(_service, tmp_path):
    _service.begin(tmp_path)
    return _service
