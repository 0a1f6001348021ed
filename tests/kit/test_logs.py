import random

import pytest

from atenea.store.logs import Reader
from atenea_supervision.logs import Log, Rotation


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    return tmp_path / "atenea/logs/processes/a.log"


def texts(lines):
    return [line.text for line in lines]


@pytest.mark.parametrize("seed", range(10))
def test_output_reads_back_whole_however_it_was_cut_and_rotated(file, seed):
    chance = random.Random(seed)
    log, follower = Log(str(file), Rotation(2000, 1000)), Reader("processes/a")
    lines = [chance.randbytes(chance.randrange(80)).replace(b"\n", b"") for _ in range(400)]
    followed = texts(follower.history(5, whole_lines=True))
    for first in range(0, len(lines), 20):
        log.write(b"".join(line + b"\n" for line in lines[first : first + 20]))
        if chance.random() < 0.5:
            followed += texts(follower.news())
    assert followed + texts(follower.news()) == lines
    assert texts(Reader("processes/a").history(None)) == lines
    for last in (0, 1, chance.randrange(400), 400, 500):
        assert texts(Reader("processes/a").history(last)) == lines[max(0, 400 - last) :]
    assert max(path.stat().st_size for path in file.parent.iterdir()) <= 2000


def test_a_line_written_in_pieces_is_one_line(file):
    log, follower = Log(str(file)), Reader("processes/a")
    log.write(b"one ")
    assert texts(follower.history(None, whole_lines=True)) == []
    log.write(b"line\nand a")
    assert texts(follower.news()) == [b"one line"]
    assert texts(Reader("processes/a").history(None)) == [b"one line", b"and a"]


def test_a_new_process_does_not_continue_the_last_ones_line(file):
    log = Log(str(file))
    log.write(b"cut sh")
    log.close()
    log.write(b"hello\n")
    assert texts(Reader("processes/a").history(None)) == [b"cut sh", b"hello"]


@pytest.mark.parametrize("keep", [0, 2])
def test_a_line_without_end_stays_under_the_cap(file, keep):
    log = Log(str(file), Rotation(1024, keep))
    for _ in range(50):
        log.write(b"x" * 5000)
    sizes = [path.stat().st_size for path in file.parent.iterdir()]
    assert len(sizes) == keep + 1
    assert max(sizes) <= 1024


def test_a_full_disk_loses_output_and_counts_it(file):
    file.parent.mkdir(parents=True)
    file.symlink_to("/dev/full")
    log = Log(str(file))
    log.write(b"12345\n")
    assert (log.lost_bytes, log.problem) == (6, "No space left on device")
    assert log.last_lines(1) == ["12345"]
    file.unlink()
    log.write(b"again\n")
    assert (log.lost_bytes, log.problem) == (6, None)
