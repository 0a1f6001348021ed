"""Every Python that the README allows can run the source."""

import re

from harness import ROOT


def test_no_pattern_repeats_a_group_possessively():
    """Before 3.11.5, as in Debian 12, that matches wrongly. `(?>(?:...)+)` means the same."""
    packages = ("atenea", "actors", "helper", "supervision", "wire")
    found = [
        f"{path.relative_to(ROOT)}: {line.strip()}"
        for package in packages
        for path in (ROOT / package).rglob("*.py")
        for line in path.read_text().splitlines()
        if re.search(r"(?<!\\)[)}][*+?]\+", line)
    ]
    assert found == []
