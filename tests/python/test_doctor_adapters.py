"""tallyheap doctor on the real frameworks, over the stand-in driver."""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(platform.machine() != "x86_64", reason="CuPy's stand-in needs x86-64")
def test_each_adapter_is_seen_to_work(build, standin_variables, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import cupy_standin")
    path = f"{build / 'python'}:{tmp_path}:{Path(__file__).with_name('adapters')}"
    done = subprocess.run(
        [sys.executable, "-m", "tallyheap", "doctor", "--json"],
        env=os.environ | standin_variables | {"PYTHONPATH": path},
        stdout=subprocess.PIPE,
        check=False,
    )
    report = json.loads(done.stdout)
    assert report["frameworks"][0]["detail"] == sys.executable
    assert {adapter["name"]: adapter["state"] for adapter in report["adapters"]} == dict.fromkeys(
        ("numpy", "torch-cpu", "torch-cuda", "cupy", "onnxruntime"), "ok"
    ), report["adapters"]
