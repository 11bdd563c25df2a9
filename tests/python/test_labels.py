"""What a recording says of PyTorch's memory. The programs are in labelled/."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("labelled_programs.py")
SOURCES = "".join(path.read_text() for path in sorted(PROGRAMS.with_name("labelled").glob("*.py")))


@pytest.fixture(scope="module")
def results(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("labelled")
    variables = {"PYTHONPATH": str(build / "python"), "XDG_CACHE_HOME": str(build / "test-cache")}
    environment = {k: v for k, v in os.environ.items() if k != "TALLYHEAP_CONF"} | variables
    subprocess.run([sys.executable, PROGRAMS], cwd=folder, env=environment, check=True, timeout=900)
    return folder


@pytest.mark.parametrize("name", re.findall(r"^@case\ndef (\w+)", SOURCES, re.M))
def test_program(results, name):
    stderr = (results / name / "stderr").read_text()
    assert (results / name / "passed").exists(), stderr
    assert "tallyheap:" not in stderr
