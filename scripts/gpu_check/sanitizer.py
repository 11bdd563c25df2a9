"""Mistakes inside a pool, which compute-sanitizer can see only through the NVTX annotations."""

import os
from pathlib import Path

import builds
import machine
from trial import Finished, Trial, require

_FINDINGS = {"overrun": "Invalid __global__ write", "use-after-free": "Invalid __global__ read"}
_CORRECT_WORK_ENDED = "The correct work has ended."  # as in tests/gpu/misuse.c


def _trouble(finished: Finished, finding: str | None) -> str | None:
    """A finding ends the CUDA context, so the program fails too and its status tells nothing."""
    if _CORRECT_WORK_ENDED not in finished.output:
        return "the program did not get through its correct work"
    if finding is not None:
        return None if finding in finished.output else f"the tool did not say '{finding}'"
    is_clean = finished.status == 0 and "ERROR SUMMARY: 0 errors" in finished.output
    return None if is_clean else "the tool did not say '0 errors'"


def _try(trial: Trial, tool: str, program: Path, options: str, mistake: str) -> None:
    command = (tool, "--nvtx", "yes", "--print-limit", "2", "--error-exitcode", "42")
    variables = builds.driver_path(trial) | {"TALLYHEAP_CONF": options}
    finished = trial.capture(*command, program, mistake, variables=variables)
    trial.quote(finished.output)
    require("Device not supported" not in finished.output, "compute-sanitizer refuses this device")
    require("runtime cannot start" not in finished.output, "CUDA's runtime cannot start")
    is_control = options == "annotate:none"
    trouble = _trouble(finished, None if is_control else _FINDINGS.get(mistake))
    check = f"{'control: an unseen' if is_control else 'mistake:'} {mistake}, with {options}"
    trial.say(f"failed   {check}: {trouble}" if trouble else f"passed   {check}")


def check(trial: Trial) -> None:
    if trial.settings.on_standin:
        require(os.environ.get("COMPUTE_SANITIZER"), "compute-sanitizer needs a GPU")
    builds.require_card(trial)
    tool = machine.find_sanitizer() or ""
    require(tool, "compute-sanitizer was not found; name it with COMPUTE_SANITIZER")
    program = builds.kernels(trial) / "gpu-misuse"
    for options in ("virtual_memory:False", "virtual_memory:True"):
        for mistake in ("none", *_FINDINGS):
            _try(trial, tool, program, options, mistake)
    _try(trial, tool, program, "annotate:none", "overrun")
