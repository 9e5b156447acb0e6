"""The branches for Windows and macOS, against stand-ins that behave as those systems are documented to."""

import errno
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

from fedvis.run import Recorder, read_run
from fedvis.run.storage import claim, disk
from fedvis.run.storage.parts import parts_folder


def test_windows_unlocks_before_closing_and_waits_for_a_viewer(path, monkeypatch):
    calls, refusals, replace = [], iter([True, True]), Path.replace

    def replace_unless_open(source, target):
        if next(refusals, False):
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(source, target)

    recorder = Recorder(path, labels=[0])
    recorder.log(1, "north", scores=[1])
    msvcrt = SimpleNamespace(LK_UNLCK="unlock", locking=lambda descriptor, *how: calls.append(how))
    monkeypatch.setattr(claim, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(claim, "msvcrt", msvcrt, raising=False)
    monkeypatch.setattr(Path, "replace", replace_unless_open)
    recorder.close()
    assert (calls, read_run(path).finished) == ([("unlock", 1)], True)


def test_macos_asks_the_drive_to_flush_and_goes_on_where_it_cannot(path, monkeypatch):
    asked = []

    def fcntl(descriptor, command):
        asked.append(command)
        raise OSError(errno.ENOTSUP, "Operation not supported")

    with Recorder(path, labels=[0]) as recorder:
        monkeypatch.setattr(disk, "sys", SimpleNamespace(platform="darwin"))
        monkeypatch.setattr(disk, "fcntl", SimpleNamespace(F_FULLFSYNC=51, fcntl=fcntl), raising=False)
        recorder.log(1, "north", scores=[1])
        assert asked == [51, 51]
    assert read_run(path).scores(1, "north").tolist() == [1]


@pytest.mark.parametrize("refusals", [3, 10**6])
def test_parts_that_a_viewer_on_windows_holds_go_when_it_lets_go_or_at_the_next_resume(
    path, monkeypatch, refusals
):
    refused, unlink = count(), Path.unlink

    def unlink_unless_open(file, **options):
        if file.suffix == ".data" and next(refused) < refusals:
            raise PermissionError(errno.EACCES, "The file is being used by another process")
        unlink(file, **options)

    recorder = Recorder(path, labels=[0])
    recorder.log(1, "north", scores=[1])
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", unlink_unless_open)
        patch.setattr(disk, "time", SimpleNamespace(sleep=lambda seconds: None))
        recorder.close()
    assert parts_folder(path).exists() == (refusals > 3)
    assert (read_run(path).finished, read_run(path).scores(1, "north").tolist()) == (True, [1])
    Recorder(path, resume=True).close()
    assert list(path.parent.iterdir()) == [path]
