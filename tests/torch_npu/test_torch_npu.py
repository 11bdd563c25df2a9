"""Real torch_npu, on an NPU if there is one and otherwise on the stand-in."""

import ast
import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

if importlib.util.find_spec("torch_npu") is None:
    pytest.skip("needs torch_npu: run make check-torch-npu", allow_module_level=True)

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("TALLYHEAP_BUILD_DIR", HERE.parents[1] / "build")).resolve()
TALLYHEAP = BUILD / "bin/tallyheap"
ASK_DRIVER = """
import ctypes, sys
driver, count = ctypes.CDLL("libascendcl.so"), ctypes.c_uint32()
sys.exit(driver.aclInit(None) or driver.aclrtGetDeviceCount(ctypes.byref(count)) or not count.value)
"""
HAS_NPU = subprocess.run([sys.executable, "-c", ASK_DRIVER], capture_output=True).returncode == 0
STANDIN = {
    "LD_LIBRARY_PATH": f"{BUILD}/standins/cann:{BUILD}/standins",
    "TALLYHEAP_STANDIN": "devices:2",
}
# With CPU_AFFINITY_CONF, torch_npu would stop the machine's irqbalance service.
SETTINGS = ("TALLYHEAP_", "PYTORCH_", "TASK_QUEUE_", "PER_STREAM_", "CPU_AFFINITY_CONF")
# Importing them would start torch_npu, which needs the variables above.
SCENARIOS = [
    node.name
    for node in ast.parse((HERE / "npu_scenarios.py").read_text()).body
    if getattr(node, "decorator_list", None)
]


def run(*command, cwd=None, **variables):
    environment = {key: text for key, text in os.environ.items() if not key.startswith(SETTINGS)}
    path = os.pathsep.join(filter(None, (f"{BUILD}/python", os.environ.get("PYTHONPATH"))))
    environment |= {"PYTHONPATH": path, "XDG_CACHE_HOME": f"{BUILD}/test-cache"}
    environment |= ({} if HAS_NPU else STANDIN) | variables
    done = subprocess.run(command, env=environment, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("outcomes")
    tests = [each for each in request.session.items if each.name.startswith("test_a_user_sees")]
    names = [each.callspec.params["name"] for each in tests if each.path == request.path]
    print(run(sys.executable, HERE / "npu_play.py", folder, *names).stderr)
    return folder


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_user_sees_the_same(outcomes, name):
    found = {path.suffix[1:]: json.loads(path.read_text()) for path in outcomes.glob(f"{name}.*")}
    failures = [f"{mode}: {each['failed']}" for mode, each in found.items() if "failed" in each]
    assert not failures, "\n".join(failures)
    expected = found.get("native") or next(iter(found.values()))
    assert found == dict.fromkeys(found, expected)
    if "skipped" in expected:
        pytest.skip(expected["skipped"])


JOB = """
import {}
import torch
kept = torch.empty(48 << 20, dtype=torch.uint8, device="npu")
try:
    torch.empty(1 << 45, dtype=torch.uint8, device="npu")
except torch.OutOfMemoryError:
    print(torch.npu.get_allocator_backend())
del kept
torch.npu.reset_peak_memory_stats()
torch.npu.reset_accumulated_memory_stats()
"""


def run_job(folder, *options, first="torch", **variables):
    command = (TALLYHEAP, "run", *options, "--", sys.executable, "-c", JOB.format(first))
    done = run(*command, cwd=folder, **variables)
    return done.stdout.splitlines()[-1], done.stderr


@pytest.mark.parametrize("first", ["torch", "torch_npu"])
def test_run_takes_over_and_records(tmp_path, first):
    backend, said = run_job(tmp_path, "--record", "job.tally", first=first)
    assert backend == "tallyheap", said
    assert "tallyheap: ascend memory" in said and "48.00 MiB" in said
    assert "runs without it" not in said
    report = subprocess.run([TALLYHEAP, "report", tmp_path / "job.tally"], capture_output=True)
    assert b"ascend:0" in report.stdout and b"<string>:4" in report.stdout


def test_run_observes_and_gives_a_verdict(tmp_path):
    backend, said = run_job(tmp_path, "--observe")
    assert backend == "native"
    assert said.count("memory ran out in process") == 1
    assert "tallyheap: ascend memory" in said and "48.00 MiB" in said
    assert list(tmp_path.glob("tallyheap-oom-*.tally"))


def test_the_doctor_tries_the_adapter():
    answer = run(TALLYHEAP, "doctor", "--json", "--python", sys.executable).stdout
    states = {each["name"]: each["state"] for each in json.loads(answer)["adapters"]}
    assert (states["torch-npu"], states["torch-cpu"]) == ("ok", "ok")


def test_run_says_when_it_cannot_take_over(tmp_path):
    backend, said = run_job(tmp_path, CXX="no-such-compiler", XDG_CACHE_HOME=str(tmp_path))
    assert backend == "native"
    assert "torch_npu's memory stays on its own allocator: the PyTorch adapter needs a C++" in said


def test_without_a_compiler_an_observed_run_leaves_a_snapshot(tmp_path):
    _, said = run_job(tmp_path, "--observe", CXX="no-such-compiler", XDG_CACHE_HOME=str(tmp_path))
    assert "own history and a snapshot instead" in said
    assert list(tmp_path.glob("tallyheap-oom-*.pickle"))
