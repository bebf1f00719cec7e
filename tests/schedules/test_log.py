import json

import pytest

from tests.support.tuning import logged_schedules, record, write_log
from vtasim.errors import FileError
from vtasim.schedules import log as log_module
from vtasim.schedules import read_log
from vtasim.schedules.log import LogWriter

RECORDS = [
    record("tile_h=1"),
    record("tile_h=2", None, failure="wrong output", message="caf\u00e9\nsecond line"),
    record("tile_h=4", None, seconds=0.004, spread=0.01, backend="pynq", time=1.5),
]


def test_a_log_cut_at_any_byte_loses_only_the_unfinished_record(tmp_path):
    log = write_log(tmp_path / "log", RECORDS[:2])
    data = log.read_bytes()
    for size in range(len(data) + 1):
        log.write_bytes(data[:size])
        whole = RECORDS[: data[: size + 1].count(b"\n")]
        assert read_log(log) == whole
        if size % 16 == 0 or b"\n" in data[size - 2 : size + 2]:  # Each writer syncs the disk.
            with LogWriter(log) as writer:
                assert writer.records == whole
                writer.append(RECORDS[2])
            assert logged_schedules(log) == [r.schedule for r in [*whole, RECORDS[2]]]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: b"".join(line.encode("utf-8-sig") for line in text.splitlines(True)),
        lambda text: text.rstrip().encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: ("# caf\u00e9\n\n" + text.replace("\n", "  \n\n  ")).encode(),
        lambda text: text.replace("1000", "1000.0").replace('"rtl"', '" RTL "').encode(),
        lambda text: text.encode() + bytes(100),
        lambda text: (text + text[:30]).encode() + bytes(100),
        lambda text: (text + text).encode("utf-8-sig")[: 3 + len(text) + 9],
    ],
)
def test_a_log_reads_and_grows_however_it_was_saved(tmp_path, saved):
    log = write_log(tmp_path / "log", RECORDS)
    log.write_bytes(saved(log.read_text()))
    assert read_log(log) == RECORDS
    with LogWriter(log) as writer:
        writer.append(RECORDS[0])
    assert read_log(log) == [*RECORDS, RECORDS[0]]


def test_keys_of_a_later_version_are_ignored(tmp_path):
    line = {**json.loads(RECORDS[0].to_json()), "joules": 3}
    (tmp_path / "log").write_text(json.dumps(line))
    assert read_log(tmp_path / "log") == RECORDS[:1]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"format": "vta-tuning-99"}, "upgrade vtasim"),
        ({"cycles": "many"}, "cycles is 'many'"),
        ({"cycles": -1}, "cycles is '-1'"),
        ({"seconds": float("nan")}, "seconds is 'nan'"),
        ({"cycles": None}, "lacks cycles"),
        ({"design": None}, "lacks design"),
    ],
)
def test_a_bad_record_is_named_by_its_line(tmp_path, change, complaint):
    line = json.dumps({**json.loads(RECORDS[0].to_json()), **change})
    (tmp_path / "log").write_text(f"# notes\n{line}\n")
    with pytest.raises(FileError, match=f"line 2: .*{complaint}"):
        read_log(tmp_path / "log")


@pytest.mark.parametrize("data", [b"my notes", b'{"LOG_BLOCK": 4}', b"[1]\n", b"PK\3\4\0\0x"])
def test_another_kind_of_file_is_refused_and_left_alone(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(FileError):
        LogWriter(tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == data


def test_two_jobs_cannot_write_one_log(tmp_path, monkeypatch):
    monkeypatch.setattr(log_module, "_LOCK_SECONDS", 0.2)
    with LogWriter(tmp_path / "log"), pytest.raises(FileError, match="another job is writing"):
        LogWriter(tmp_path / "log")
    with LogWriter(tmp_path / "log") as writer:
        assert writer.records == []
