import pytest

from atenea_supervision import backfill
from harness import Atenea

backfill.supply()


@pytest.fixture
def atenea(tmp_path):
    """The real command, with a scratch home. Afterwards, nothing of it may be left running."""
    machine = Atenea(tmp_path)
    yield machine
    machine.clean_up()
