"""A lost scheduler and a lookup cache like that of NFS, with a client that runs no cluster."""

import os
from concurrent.futures import CancelledError, Future
from pathlib import Path
from unittest.mock import Mock

import distributed
import pytest

from simcut.distributed.task_runner import TaskRunner


@pytest.fixture
def client(monkeypatch):
    monkeypatch.setattr(distributed, "as_completed", lambda futures, loop: futures)
    return Mock(status="running", submit=Mock(return_value=Future()))


@pytest.mark.parametrize(
    ("status", "error", "expected"),
    [
        ("running", CancelledError(), ConnectionError),
        ("closed", RuntimeError("IOLoop is closed"), ConnectionError),
        ("running", RuntimeError("raised by the task"), RuntimeError),
    ],
)
def test_lost_scheduler_raises_connection_error(status, error, expected, client, tmp_path):
    (runner := TaskRunner(client)).submit_task(tmp_path / "out", print)
    client.status = status
    client.submit.return_value.set_exception(error)
    with pytest.raises(expected):
        runner.wait_for_tasks("Mining")


def test_output_is_found_after_a_cached_negative_lookup(client, tmp_path, monkeypatch):
    missing_paths, exists, scandir = set(), Path.exists, os.scandir

    def look_up_with_cache(path):
        if not exists(path):
            missing_paths.add(path)
        return path not in missing_paths

    monkeypatch.setattr(Path, "exists", look_up_with_cache)
    monkeypatch.setattr(os, "scandir", lambda path: missing_paths.clear() or scandir(path))
    out = (runner := TaskRunner(client)).submit_task(tmp_path / "out", print)
    client.submit.return_value.set_result(out.touch())
    assert not out.exists()
    runner.wait_for_tasks("Mining")
    assert out.exists()
