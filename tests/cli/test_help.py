"""Every command explains itself, and its example works as it is written."""

import os
import pickle
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from trace_files import mid_run_snapshot


@pytest.fixture
def helps(cli):
    commands = re.findall(r"^  ([a-z]+)  ", cli("--help").stdout, re.MULTILINE)
    assert {"run", "replay", "ps"} <= set(commands)
    return {command: cli(command, "--help") for command in commands}


@pytest.fixture
def users_folder(program, tmp_path, monkeypatch):
    """The files that examples may name, and a `python` to run."""
    recorder = program.parents[1] / "tests" / "recorded"
    subprocess.run([recorder, "every-kind", tmp_path / "train.tally"], check=True)
    for name in ("job.pickle", "snapshot.pickle"):
        (tmp_path / name).write_bytes(pickle.dumps(mid_run_snapshot()))
    (tmp_path / "train.py").touch()
    for name in ("python", "python3"):
        (tmp_path / name).symlink_to(Path(sys.executable).resolve())
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("TALLYHEAP_BOARD", str(tmp_path))
    return tmp_path


def test_help_goes_to_standard_output_and_fits_a_terminal(helps):
    for command, shown in helps.items():
        assert (shown.returncode, shown.stderr) == (0, ""), command
        assert shown.stdout.startswith(f"Usage: tallyheap {command} ")
        assert max(map(len, shown.stdout.splitlines())) <= 100, command


def test_each_command_has_an_example_that_works(cli, helps, users_folder):
    for command, shown in helps.items():
        example = re.search(rf"^Example:\n  tallyheap ({command} .*)$", shown.stdout, re.MULTILINE)
        assert example, f"{command} has no example"
        finished = cli(*shlex.split(example[1]), cwd=users_folder, timeout=120)
        assert finished.returncode in (0, 1), f"{example[1]}: {finished.stderr}"
