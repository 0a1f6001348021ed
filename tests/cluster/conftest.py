"""A real Dask scheduler and workers with TLS, each on a host of its own: a network namespace."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import harness
from outside import Network

DASK = str(Path(sys.executable).with_name("dask"))
PORT = 8786


class Host:
    def __init__(self, head, number):
        """A second namespace under the head's user namespace, joined to it by a veth pair."""
        self._head, self._device = head, f"to{number}"
        hold = [*head.enter, "unshare", "--net", "sh", "-c", "echo; exec cat"]
        self.holder = subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.holder.stdout.readline()
        self.enter = [
            word if "--target" not in word else f"--target={self.holder.pid}" for word in head.enter
        ]
        self.address = f"10.77.{number}.2"
        ip(
            head,
            f"link add {self._device} type veth peer name eth0 netns {self.holder.pid}",
            f"addr add 10.77.{number}.1/24 dev {self._device}",
            f"link set {self._device} up",
        )
        ip(
            self,
            "link set lo up",
            f"addr add {self.address}/24 dev eth0",
            "link set eth0 up",
            f"route add default via 10.77.{number}.1",
        )

    def link(self, state):
        ip(self._head, f"link set {self._device} {state}")


def ip(host, *commands):
    subprocess.run(
        [*host.enter, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True
    )


class Cluster:
    def __init__(self, atenea, head, pem):
        self.atenea, self.head, self.pem = atenea, head, pem
        self.root = atenea.home / "checkout"
        self.root.mkdir()
        self.address = f"tls://10.77.0.1:{PORT}"
        self.hosts, self.started = [], []
        ip(head, "addr add 10.77.0.1/32 dev lo")

    def settings(self, **keys):
        usual = {"scheduler": self.address, "lanes": ["far"], "root": str(self.root)}
        usual |= dict.fromkeys(("tls_ca", "tls_cert", "tls_key"), str(self.pem))
        lines = (f"{key} = {json.dumps(value)}\n" for key, value in (usual | keys).items())
        return "[workflow.lanes]\nfar = 8\n[workflow.remote]\n" + "".join(lines)

    def scheduler(self, dask=DASK):
        return self._start(
            self.head,
            dask,
            "scheduler",
            "--no-dashboard",
            "--protocol=tls",
            "--host=10.77.0.1",
            f"--port={PORT}",
        )

    def host(self):
        self.hosts.append(host := Host(self.head, len(self.hosts) + 1))
        return host

    def worker(self, name, *options, dask=DASK, env=None):
        host = self.host()
        usual = [
            "--no-nanny",
            "--no-dashboard",
            "--nthreads=2",
            f"--name={name}",
            f"--host={host.address}",
        ]
        worker = self._start(
            host, dask, "worker", self.address, *usual, *options, env={"WHO": name} | (env or {})
        )
        worker.host = host
        return worker

    def outpost(self, worker):
        """Its keeper and its core."""
        (keeper,) = psutil.Process(worker.pid).children()
        (core,) = (each for each in keeper.children() if each.cmdline() == keeper.cmdline())
        return keeper, core

    def _start(self, host, *argv, env=None):
        tls = [f"--tls-{part}={self.pem}" for part in ("ca-file", "cert", "key")]
        return self.start(host, *argv, *tls, env=env)

    def start(self, host, *argv, env=None):
        home = {"HOME": str(self.atenea.home), "TMPDIR": str(self.atenea.home), "PATH": os.defpath}
        with (self.atenea.home / "dask.out").open("a") as out:
            started = subprocess.Popen(
                [*host.enter, *argv], env=home | (env or {}), stdout=out, stderr=out
            )
        self.started.append(started)
        return started

    def close(self):
        for started in (*self.started, *(host.holder for host in self.hosts)):
            with started:
                started.kill()


@pytest.fixture(scope="session")
def pem(tmp_path_factory):
    """One key with its own certificate, which is also the authority."""
    path = tmp_path_factory.mktemp("tls") / "cluster.pem"
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "-"]
    made = subprocess.run(
        ["openssl", "req", "-x509", *key, "-subj", "/CN=test"], capture_output=True, check=True
    )
    path.write_bytes(made.stdout)
    return path


@pytest.fixture
def cluster(atenea, pem, monkeypatch):
    with Network() as head:
        monkeypatch.setattr(harness, "COMMAND", [*head.enter, *harness.COMMAND])
        made = Cluster(atenea, head, pem)
        atenea.settings(made.settings())
        yield made
        atenea("shutdown")
        made.close()
