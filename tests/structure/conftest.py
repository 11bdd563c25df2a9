import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def root():
    return Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def build_folder(root):
    return Path(os.environ.get("TALLYHEAP_BUILD_DIR", root / "build")).resolve()


@pytest.fixture(scope="session")
def output_of():
    """Runs a command, which must succeed, and returns what it printed."""

    def run(*command, **options):
        finished = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished.stdout

    return run


@pytest.fixture(scope="session")
def prefix(tmp_path_factory, build_folder, output_of):
    folder = tmp_path_factory.mktemp("prefix")
    output_of("cmake", "--install", build_folder, "--prefix", folder)
    return folder
