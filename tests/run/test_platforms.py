"""The branches for Windows and macOS, against stand-ins that behave as those systems are documented to."""

import errno
from pathlib import Path
from types import SimpleNamespace

from fedvis.run import Recorder, read_run
from fedvis.run.storage import claim, disk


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
