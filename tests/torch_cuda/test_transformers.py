"""An unchanged transformers training script under `tallyheap run`."""

import importlib.util
import json
import os
import re
import sys

import pytest
import standin
from machines import HAS_GPU, Machine

pytestmark = [
    pytest.mark.skipif(importlib.util.find_spec(name) is None, reason=f"needs {name}")
    for name in ("transformers", "accelerate")
]

RUN = (standin.build_folder() / "bin/tallyheap", "run", "--")
OFFLINE = {"HF_HUB_OFFLINE": 1, "HF_HUB_DISABLE_TELEMETRY": 1, "USE_HUB_KERNELS": "NO"}
BROKEN_RULE = "stand-in libcuda: "


def train(machine, device, folder, launcher=(), **variables):
    command = (*launcher, sys.executable, standin.HERE / "trainer_script.py", device, folder)
    finished = machine.run(*command, HF_HOME=folder, OMP_NUM_THREADS=2, **OFFLINE, **variables)
    result = json.loads((folder / "result.json").read_text())
    assert result["device"] == device
    return result | {"messages": finished.stderr}


def check_that_tallyheap_served(result):
    heading = f"tallyheap: {result['device']} memory\n"
    figures = r"  peak requested +([\d.]+) MiB\n.*? of (\d+) allocations"
    summary = re.search(heading + figures, result["messages"], re.DOTALL)
    assert summary, result["messages"]
    # Weights, gradients and AdamW's two moments are all alive at once.
    assert float(summary[1]) * 2**20 > 4 * result["weight_bytes"]
    assert int(summary[2]) > 100 * len(result["losses"])


def check_identical_losses(device, folder, **variables):
    plain = train(Machine({}), device, folder / "plain", **variables)
    ours = train(Machine({}), device, folder / "ours", RUN, **variables)
    check_that_tallyheap_served(ours)
    assert "tallyheap:" not in plain["messages"]
    assert 0 < plain["losses"][-1] < 0.75 * plain["losses"][0], "it did not learn"
    assert ours["losses"] == plain["losses"]


def test_losses_are_identical_on_the_cpu(tmp_path):
    check_identical_losses("cpu", tmp_path)


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
def test_losses_are_identical_on_a_gpu(tmp_path):
    # Trainer would spread the batch over every card that it sees.
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    check_identical_losses("cuda", tmp_path, CUDA_VISIBLE_DEVICES=first)


@pytest.mark.parametrize("options", ["", "virtual_memory:False"], ids=["mapped", "segments"])
def test_no_rule_of_the_driver_is_broken(on_standin, tmp_path, options):
    """The stand-in's kernels do nothing, so the losses mean nothing here."""
    variables = {"TALLYHEAP_CONF": options, "TALLYHEAP_STANDIN": "devices:1"}
    result = train(on_standin, "cuda", tmp_path, RUN, **variables)
    check_that_tallyheap_served(result)
    assert BROKEN_RULE not in result["messages"]


def test_a_broken_rule_would_show(on_standin):
    program = "import ctypes; ctypes.CDLL(None).cudaFree(ctypes.c_void_p(512))"
    assert BROKEN_RULE in on_standin.run(*RUN, sys.executable, "-c", program).stderr
