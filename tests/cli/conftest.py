import io
import shutil
import sys

import pytest

from simcut.cli import main


@pytest.fixture
def run_cli(monkeypatch, capsys, tmp_path, examples):
    """Run a command in a copy of examples/, check its exit status, and return stdout and stderr."""
    monkeypatch.chdir(shutil.copytree(examples, tmp_path, dirs_exist_ok=True))

    def run_command(*arguments, status=0, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        monkeypatch.setattr(sys, "argv", ["simcut", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        output = capsys.readouterr()
        assert exit_info.value.code == status, output.err
        return output

    return run_command
