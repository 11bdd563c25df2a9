import os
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
