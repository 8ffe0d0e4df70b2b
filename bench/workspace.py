"""Run commands as subprocesses, in a temporary directory with its own embedding cache."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path


class CommandWorkspace:
    def __init__(self):
        self._temporary_directory = tempfile.TemporaryDirectory()
        self.directory = Path(self._temporary_directory.name)

    def run_python(self, *arguments, **variables):
        """Run Python with the additional environment `variables`, and return its stdout."""
        environment = os.environ | {"SIMCUT_CACHE_DIR": str(self.directory / "cache")} | variables
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.run(
            command, cwd=self.directory, env=environment, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr
        return process.stdout

    def run_simcut(self, command_line, **variables):
        return self.run_python("-m", "simcut", *shlex.split(command_line), **variables)

    def create_subdirectory(self):
        return tempfile.mkdtemp(dir=self.directory)
