"""Usage: npu_play.py FOLDER [SCENARIO...]. Writes each outcome to FOLDER/SCENARIO.MODE.

torch_npu takes seconds to import, so each run is a fork of one process.
"""

import faulthandler
import gc
import json
import os
import sys
import traceback
from pathlib import Path

import npu_rig
import torch
from npu_scenarios import SCENARIOS

import tallyheap
from tallyheap import _torch_npu
from tallyheap._torch_shim import CPU_SHIM, load_shim

SECONDS_ALLOWED = 120


def plug_in():
    torch.npu.memory.change_current_allocator(tallyheap.pluggable.npu_allocator())


def plug_in_without_compiler():
    def refuse():
        raise tallyheap.Error("no compiler")

    _torch_npu.load = refuse
    plug_in()


def install_with_segments():
    os.environ["TALLYHEAP_CONF"] = "virtual_memory:False"
    tallyheap.torch.install("npu")


MODES = {
    "native": lambda: None,
    "observed": tallyheap.torch.observe,
    "tallyheap": tallyheap.torch.install,
    "segments": install_with_segments,
    "hooks": plug_in,
    "hooks-after-install": lambda: tallyheap.torch.install("npu") or plug_in(),
    "plain-hooks": plug_in_without_compiler,
}


def outcome_of(function, mode):
    try:
        MODES[mode]()
        seen = function()
        if npu_rig.IS_STANDIN and npu_rig.standin().standin_get(b"violations"):
            return {"failed": npu_rig.standin().standin_first_violation().decode()}
        return {"seen": seen}
    except npu_rig.Skip as reason:
        return {"skipped": str(reason)}
    except BaseException:
        return {"failed": traceback.format_exc()}


def play(name, mode, path):
    """The child ends as a program does, so that torch_npu's shutdown is part of each scenario."""
    function, _, variables = SCENARIOS[name]
    if (child := os.fork()) == 0:
        faulthandler.enable()
        faulthandler.dump_traceback_later(SECONDS_ALLOWED, exit=True)
        os.environ.update(variables)
        path.write_text(json.dumps(outcome_of(function, mode)))
        sys.exit()
    if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        path.write_text(json.dumps({"failed": f"the process ended with {status}"}))


if __name__ == "__main__":
    _torch_npu.load(), load_shim(CPU_SHIM)
    gc.freeze()  # or each child would walk all of PyTorch as it ends
    for name in sys.argv[2:] or SCENARIOS:
        for mode in SCENARIOS[name][1]:
            play(name, mode, Path(sys.argv[1], f"{name}.{mode}"))
