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
    """An installed tallyheap. It is then moved, as a packager's would be."""
    folder = tmp_path_factory.mktemp("prefix")
    output_of("cmake", "--install", build_folder, "--prefix", folder / "staged")
    return (folder / "staged").rename(folder / "moved")


@pytest.fixture(scope="session")
def repository(root, tmp_path_factory, output_of):
    """A git repository of the files as they are now, committed or not."""
    folder = tmp_path_factory.mktemp("repository")
    git = ("git", "--git-dir", folder / ".git", "-c", "user.name=test", "-c", "user.email=")
    output_of("git", "init", "--initial-branch=main", folder)
    output_of(*git, "--work-tree", root, "add", "--all", ":!shared", cwd=root)
    output_of(*git, "commit", "--no-gpg-sign", "--no-verify", "--message=Snapshot", cwd=folder)
    output_of(*git, "reset", "--hard", cwd=folder)
    return folder
