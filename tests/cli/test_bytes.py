"""A directory, an argument or a variable that is not UTF-8 works, or is refused by name."""

import os

from harness import process

BAD = os.fsdecode(b"caf\xe9")
SHOWN = "caf\ufffd"


def test_reports_show_such_text_with_a_replacement_character(atenea):
    (directory := atenea.home / BAD).mkdir()
    atenea.start(process("a", command="${WHICH}"), env={"WHICH": BAD})
    assert SHOWN in atenea.wait("a", "down")["reason"]
    assert atenea.json("config", "show", cwd=directory)["origins"]["root"].endswith(SHOWN)
    assert f'"{SHOWN}" is not UTF-8' in atenea("restart", BAD, code=2).stderr
    assert not (atenea.state / "incidents.jsonl").exists()


def test_the_paths_of_the_settings_and_the_state_are_refused(atenea):
    refused = atenea("status", env={"XDG_STATE_HOME": str(atenea.home / BAD)}, code=2)
    assert f"{SHOWN} is not UTF-8; set XDG_STATE_HOME" in refused.stderr
    assert f"{SHOWN} is not UTF-8; rename it" in atenea("--config", BAD, "run", code=2).stderr
