"""An install lasts as long as its process, so each test runs its code in a new Python."""

import os
import runpy
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def checkout():
    return Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def build(checkout):
    folder = Path(os.environ.get("TALLYHEAP_BUILD_DIR", checkout / "build")).resolve()
    if not (folder / "python" / "tallyheap").is_dir():
        pytest.fail(f"{folder} has no Python package: build it, or set TALLYHEAP_BUILD_DIR")
    return folder


@pytest.fixture(autouse=True)
def _environment(build, monkeypatch, tmp_path):
    monkeypatch.delenv("TALLYHEAP_CONF", raising=False)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(build / "test-cache"))
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def succeed():
    """Runs a command, with extra environment variables, and fails the test unless it succeeds."""

    def run(*command, **variables):
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        finished = subprocess.run(
            list(map(str, command)), env=environment, capture_output=True, text=True, timeout=600
        )
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished

    return run


@pytest.fixture
def python(build, succeed):
    """Runs code, whose assertions are the test's, with `tallyheap` and `raises` imported."""

    def run(code, **variables):
        script = "import tallyheap\nfrom pytest import raises\n" + textwrap.dedent(code)
        return succeed(sys.executable, "-c", script, PYTHONPATH=build / "python", **variables)

    return run


ON_STANDIN = f"""
import ctypes, sys
sys.path.append({str(Path(__file__).with_name("adapters"))!r})
MIB = 1 << 20
standin = ctypes.CDLL("libcuda.so.1")
standin.standin_set.argtypes = [ctypes.c_char_p, ctypes.c_int64]
standin.standin_fail.argtypes = [ctypes.c_int64, ctypes.c_int64, ctypes.c_int]
def stats(device="cuda:0"):
    return tallyheap.stats(device)
"""
NO_RULE_BROKEN = """
standin.standin_run_all()
assert standin.standin_get(b"violations") == 0
"""


@pytest.fixture(scope="session")
def standin_variables(checkout):
    standin = runpy.run_path(checkout / "tests" / "torch_cuda" / "standin.py")
    return standin["environment"]()


@pytest.fixture
def on_standin(python, standin_variables):
    """Runs pieces of code on the stand-in drivers and CUDA runtime, and checks that they agree."""

    def run(*pieces, **variables):
        code = "\n".join([ON_STANDIN, *map(textwrap.dedent, pieces), NO_RULE_BROKEN])
        return python(code, **standin_variables, **variables)

    return run
