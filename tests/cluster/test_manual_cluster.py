"""The lines of docs/cluster.md, run as printed. Only the head's name and the root are replaced."""

import os
import re
import shutil
import subprocess
import sys

import pytest

import harness
from manual.pages import PAGES, blocks, shell_lines
from planning import plan, step

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def certify(folder):
    """An authority, and a certificate from it that names no host."""
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout"
    script = f"""
        openssl req -x509 {key} ca.key -out ca.pem -subj /CN=authority
        openssl req {key} key.pem -out request.pem -subj /CN=member
        openssl x509 -req -in request.pem -CA ca.pem -CAkey ca.key -CAcreateserial -out cert.pem
    """
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True)


def test_the_lines_install_a_cluster_and_run_a_step_on_it(atenea, cluster, tmp_path):
    page = re.sub("head(?=:8786)", "10.77.0.1", PAGES["cluster.md"])
    page = page.replace("/srv/checkout", str(cluster.root))
    install, flags, scheduler, worker, run = shell_lines(page)
    subprocess.run([sys.executable, "-m", "venv", tmp_path], check=True)
    path = {"PATH": f"{tmp_path}/bin:{os.defpath}"}
    subprocess.run(["sh", "-ec", install], cwd=harness.ROOT, env=os.environ | path, check=True)
    certify(atenea.dir)
    atenea.settings(*blocks(page, "toml"))
    for host, line, who in ((cluster.head, scheduler, "head"), (cluster.host(), worker, "worker")):
        script = f"cd {atenea.dir}\n{flags}\nexec {line}"
        cluster.start(host, shutil.which("sh"), "-ec", script, env=path | {"WHO": who})
    plan(atenea, step("a", "echo $WHO > where", lane="far"))
    subprocess.run(
        [*cluster.head.enter, "sh", "-ec", run], cwd=atenea.home, env=atenea.env | path, check=True
    )
    assert (cluster.root / "where").read_text() == "worker\n"
