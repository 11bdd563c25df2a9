import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from stand_in import BUILD, PROGRAM

_SETTINGS = ("TALLYHEAP_CONF", "PYTORCH_", "PYTHONPATH", "LD_PRELOAD")


def run_dry(*arguments, status=0, **variables):
    """Runs `tallyheap dry-run --json`. The result has the JSON's `answer`, and its `caveats`."""
    environment = {key: text for key, text in os.environ.items() if not key.startswith(_SETTINGS)}
    environment["XDG_CACHE_HOME"] = str(BUILD / "test-cache")
    environment |= {key: str(each) for key, each in variables.items()}
    command = [PROGRAM, "dry-run", "--json", *map(str, arguments)]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    assert finished.returncode == status, finished.stdout + finished.stderr
    finished.answer = json.loads(finished.stdout) if finished.stdout else None
    finished.caveats = " ".join(finished.answer["caveats"]) if finished.answer else ""
    return finished


@pytest.fixture
def dry_run(tmp_path, monkeypatch):
    """Dry-runs a script, given as text or as a Path, in an empty folder.

    The script's output is in the result's `stderr`. `status` is the one that the command must have.
    """
    folder = tmp_path / "work"
    folder.mkdir()
    monkeypatch.chdir(folder)

    def run(script, *arguments, gpu="a100-40", flags=(), status=0, **variables):
        if not isinstance(script, Path):
            (tmp_path / "job.py").write_text(textwrap.dedent(script))
            script = tmp_path / "job.py"
        program = [sys.executable, script, *arguments]
        return run_dry("--gpu", gpu, *flags, "--", *program, status=status, **variables)

    run.command = run_dry
    return run
