import os
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
sys.path.append(str(CHECKOUT / "bench"))
PROGRAMS = "flatten", "ops-tallyheap", "ops-tallyheap-declared", "scale"


@pytest.fixture
def build(tmp_path, monkeypatch):
    """A build folder with tallyheap's programs and no peer, so that no real report is replaced."""
    monkeypatch.delenv("TALLYHEAP_CONF", raising=False)
    real = Path(os.environ.get("TALLYHEAP_BUILD_DIR", CHECKOUT / "build")).resolve()
    folder = tmp_path / "build"
    for program in (*(f"bench/{name}" for name in PROGRAMS), "bin/tallyheap"):
        if not (real / program).exists():
            pytest.fail(f"{real / program} is missing: build with -DTALLYHEAP_BUILD_BENCH=ON")
        (folder / program).parent.mkdir(parents=True, exist_ok=True)
        (folder / program).symlink_to(real / program)
    return folder


@pytest.fixture
def compare(build):
    def run(*arguments):
        command = [sys.executable, CHECKOUT / "bench/compare.py", "--build", build, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    return run
