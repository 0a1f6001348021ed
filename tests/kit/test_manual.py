"""The kit's page shows a program that works as printed."""

import os
import re
import signal
import subprocess
import sys

from harness import ROOT, alive


def test_the_example_replaces_its_process_and_leaves_nothing(tmp_path):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/kit.md").read_text(), re.S)[1]
    assert sum(map(bool, code.splitlines())) <= 20
    command = [sys.executable, "-c", code]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as program:
        try:
            pids = (int(word) for line in program.stdout if (word := line.split()[-1]).isdigit())
            first = next(pids)
            os.kill(first, signal.SIGKILL)
            second = next(pid for pid in pids if pid != first)
        finally:
            program.terminate()
    assert program.returncode == 0
    assert not alive(second)
