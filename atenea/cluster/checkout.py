"""What is sensitive in a worker's checkout, beyond what the service knows of."""

from __future__ import annotations

import os

from atenea.settings import load, overlay
from atenea.settings.repositories import Repository
from atenea_wire.version import CONTRACT

NO_OVERLAY = {"ATENEA_LOCAL_CONFIG": "0"}  # The service has applied the one in its own checkout.
_BARE = load.parse(f'contract = "{CONTRACT}"\n[security]\nsensitive = []', None)


def own_files(root: str) -> tuple[str, ...]:
    """The patterns for this worker's settings and state, if they lie in its checkout."""
    return overlay.applied(_BARE, Repository("", os.path.realpath(root)), NO_OVERLAY).sensitive
