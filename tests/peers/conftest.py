import shutil
import subprocess
from pathlib import Path

import pytest

import outside
from harness import Atenea


class ShutIn(Atenea):
    """Everything that this starts has a scratch home, and no network but its own loopback."""

    def __init__(self, home, network):
        super().__init__(home)
        self.network = network
        self.install(Path(shutil.which("node")).parent)

    def install(self, folder):
        self.env["PATH"] += f":{folder}"

    def spawn(self, *words, **options):
        return super().spawn(*words, before=self.network.enter, **options)

    def __call__(self, *words, **options):
        return self.run("atenea", *words, **options)

    def run(self, *argv, code=0, env=None, cwd=None, input="", timeout=100):
        """Any program, to its end."""
        done = subprocess.run(
            [*self.network.enter, *map(str, argv)],
            env=self.env | (env or {}),
            cwd=cwd or self.home,
            input=input,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert code in (None, done.returncode), f"{done.returncode}\n{done.stdout}\n{done.stderr}"
        return done


@pytest.fixture
def atenea(tmp_path):
    with outside.Network() as network:
        machine = ShutIn(tmp_path, network)
        machine.install(outside.pip(*outside.PYTHON_PEERS))
        machine.install(outside.npm(*outside.NODE_PEERS))
        yield machine
        machine.clean_up()


@pytest.fixture
def repository(atenea):
    """A git repository with one commit."""
    root = atenea.home / "shop"
    atenea.run("git", "init", root)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    atenea.run("git", *author, "commit", "--allow-empty", "-m", "Open the shop", cwd=root)
    return root
