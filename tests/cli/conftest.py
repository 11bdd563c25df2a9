import json
import os
import pickle
import subprocess
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def program():
    """The path of the built `tallyheap` program."""
    path = Path(os.environ.get("TALLYHEAP_BUILD_DIR", CHECKOUT / "build")) / "bin" / "tallyheap"
    if not path.exists():
        pytest.fail(f"{path} is missing: build it, or set TALLYHEAP_BUILD_DIR")
    return path.resolve()


@pytest.fixture
def cli(program, monkeypatch):
    """Runs the program with the given arguments and returns the finished process."""
    monkeypatch.delenv("TALLYHEAP_CONF", raising=False)

    def run(*arguments, **options):
        command = [program, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, check=False, **options)

    return run


class Replayer:
    """Replays content given as bytes, as text, or as data to pickle."""

    def __init__(self, cli, path):
        self.cli, self.path = cli, path

    def run(self, content, *arguments):
        if isinstance(content, str):
            content = content.encode()
        self.path.write_bytes(content if isinstance(content, bytes) else pickle.dumps(content))
        return self.cli("replay", self.path, *arguments)

    def json(self, content, *arguments, status=0):
        done = self.run(content, "--json", *arguments)
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout)

    def peak(self, content, *arguments):
        result = self.json(content, *arguments)
        assert result["warnings"] == []
        return result["peak_requested_bytes"]

    def refusal(self, content, *arguments):
        done = self.run(content, "--json", *arguments)
        assert (done.returncode, done.stdout) == (2, "")
        return done.stderr.replace(str(self.path), "FILE")


@pytest.fixture
def replay(cli, tmp_path):
    return Replayer(cli, tmp_path / "trace")


@pytest.fixture
def save(tmp_path):
    """Writes a builder's trace, bytes or text, and returns the path."""

    def write(trace, name="trace"):
        content = trace.content() if hasattr(trace, "content") else trace
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def ask(cli):
    """Runs a command with --json, checks its exit status, and returns the result."""

    def run(*arguments, status=0):
        done = cli(*arguments, "--json")
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout)

    return run
