import subprocess

import pytest

from harness import process
from planning import plan, step

LANES = "[workflow.lanes]\nfar = 2\n[workflow.remote]\n"
FAR = LANES + 'lanes = ["far"]\n'
TLS = (
    FAR
    + 'scheduler = "tls://127.0.0.1:1"\n'
    + "".join(f'tls_{part} = "no.pem"\n' for part in ("ca", "cert", "key"))
)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (FAR + 'scheduler = "tcp://head:8786"', "insecure = true"),
        (FAR + 'scheduler = "tls://head:65536"', "tls://head:8786"),
        (FAR + 'scheduler = "head"', "tls://head:8786"),
        (FAR + 'scheduler = "tls://head:8786"', "tls_ca, tls_cert and tls_key"),
        (TLS + 'root = "relative"', "absolute path"),
        (TLS + 'repository = "shop"', "write `root` too"),
        (TLS.replace('["far"]', '["near"]'), '"near" is not declared'),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(atenea, table, cause):
    atenea.settings(table)
    assert cause in atenea("config", "check", code=2).stderr


def test_what_cannot_work_in_its_lane_is_refused_or_fails_by_name(atenea):
    atenea.start(TLS, process("db", lifecycle="on_demand"))
    for written, cause in {
        step("a", lane="far", uses=["db"]): "processes run on this machine",
        step("a", resources={"GPU": 1}): "only in a lane of [workflow.remote]",
    }.items():
        assert cause in atenea("workflow", "run", plan(atenea, written), code=2).stderr
    assert atenea.node("cluster") is None
    failed = atenea("workflow", "run", plan(atenea, step("a", lane="far")), code=6)
    assert "no.pem is not a file" in failed.stdout


@pytest.mark.slow
def test_a_tls_file_that_cannot_serve_is_named(atenea, pem):
    locked, der = atenea.home / "locked.pem", atenea.home / "ca.der"
    for words in (
        ["pkey", "-aes256", "-passout", "pass:secret", "-out", locked],
        ["x509", "-outform", "der", "-out", der],
    ):
        subprocess.run(["openssl", *words, "-in", pem], check=True)
    for key, path, cause in (("key", locked, "needs a passphrase"), ("ca", der, "in PEM form")):
        table = TLS.replace(f'{key} = "no.pem"', f'{key} = "{path}"').replace("no.pem", str(pem))
        atenea.settings(table)
        said = atenea("workflow", "run", plan(atenea, step("a", lane="far")), code=6).stdout
        assert f"tls_{key}: {path}" in said and cause in said
