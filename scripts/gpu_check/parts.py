"""What each part runs."""

import functools
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import builds
import machine
import sanitizer
import vulkan
from trial import Trial, require

_ADVICE = "name another Python with PYTHON"
_SUITE = "tests/torch_cuda"
_GENERATED, _TRANSFORMERS = f"{_SUITE}/test_generated.py", f"{_SUITE}/test_transformers.py"


def _program(part: str, trial: Trial) -> None:
    # Built first, so that a machine without a card at least shows that the kernels compile.
    program = builds.kernels(trial) / f"{trial.settings.kind}-check"
    builds.require_card(trial)
    trial.run(program, part, variables=builds.driver_path(trial))


def _conformance(kind: str, trial: Trial) -> None:
    builds.require_card(trial)
    program = builds.library(trial) / "bin/tallyheap-check"
    for backend in (kind, f"{kind}-pinned"):
        trial.run(program, backend, variables=builds.driver_path(trial))


def _require_packages(*names: str) -> None:
    for name in names:
        require(machine.package_version(name), f"{sys.executable} lacks {name}; {_ADVICE}")


def _prepare_pytorch(trial: Trial, *packages: str) -> dict[str, object]:
    _require_packages("torch", *packages)
    require(machine.torch_cuda_version(), f"this PyTorch is not built for CUDA; {_ADVICE}")
    builds.require_card(trial)
    build = builds.library(trial)
    # The cache is that of the suite, so that all parts share one build of the adapter.
    return {"TALLYHEAP_BUILD_DIR": build, "XDG_CACHE_HOME": build / "test-cache"}


def _path_with(folder: Path) -> str:
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def _run_pytest(trial: Trial, arguments: list[str], variables: dict[str, object]) -> None:
    # Plugins that happen to be installed could reorder, repeat or cut short the tests.
    variables["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = 1
    variables["PYTHONPATH"] = _path_with(machine.CHECKOUT / "tests/gpu")
    options = ["-q", "-rN", "--tb=short", "-p", "no:cacheprovider", "-p", "pytest_machine"]
    trial.run(sys.executable, "-m", "pytest", *options, *arguments, variables=variables)


def _pytest(arguments: list[str], trial: Trial) -> None:
    where = "stand-in" if trial.settings.on_standin else "gpu"
    _run_pytest(trial, [f"--machine={where}", *arguments], _prepare_pytorch(trial, "pytest"))


def _torch_npu(trial: Trial) -> None:
    _require_packages("torch_npu", "pytest")
    builds.require_card(trial)
    variables: dict[str, object] = {"TALLYHEAP_BUILD_DIR": builds.library(trial)}
    if trial.settings.on_standin:
        # The suite takes whichever AscendCL it finds.
        standins = builds.library(trial) / "standins"
        variables["LD_LIBRARY_PATH"] = f"{standins / 'cann'}:{standins}"
    _run_pytest(trial, ["tests/torch_npu"], variables)


def _scenarios(trial: Trial) -> None:
    # A rehearsal leaves out the many tests that no GPU runs, which lack the machine in their names.
    only = ["-k", "stand-in"] if trial.settings.on_standin else []
    _pytest([_SUITE, f"--ignore={_GENERATED}", f"--ignore={_TRANSFORMERS}", *only], trial)


def _pytorch_program(trial: Trial, *arguments: str) -> None:
    variables = _prepare_pytorch(trial)
    variables["PYTHONPATH"] = _path_with(builds.library(trial) / "python")
    launcher = []
    if trial.settings.on_standin:
        launcher = [sys.executable, f"{_SUITE}/standin.py"]
        variables["TALLYHEAP_STANDIN"] = f"devices:1,capacity:{16 << 30}"
        variables["TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC"] = 0  # or PyTorch asks NVML, which is absent
    trial.run(*launcher, sys.executable, *arguments, variables=variables)
    if any(line.startswith("stand-in libcuda: ") for line in trial.lines):
        trial.say("failed   the stand-in saw a rule of the driver broken")


def _nccl(trial: Trial) -> None:
    _pytorch_program(trial, "tests/gpu/nccl_in_graph.py")
    require(not trial.settings.on_standin, "NCCL needs a GPU; its graph was rehearsed with copies")


def _training(trial: Trial) -> None:
    rehearsal = ["--steps=2", "--batch=1", "--standin"] if trial.settings.on_standin else []
    _pytorch_program(trial, "bench/torch_cuda.py", *rehearsal)


def _dry_run(trial: Trial) -> None:
    program = builds.library(trial) / "bin/tallyheap"
    usage = subprocess.run([program, "dry-run", "--help"], capture_output=True)
    require(usage.returncode == 0, "the build has no dry-run, which needs Jansson and zlib")
    rehearsal = ["--standin"] if trial.settings.on_standin else []
    _pytorch_program(trial, "bench/dry_against_real.py", *rehearsal)


# The quick ones come first, since a user may not wait for the rest.
_GPU_PARTS: dict[str, Callable[[Trial], None]] = {
    "kernels": functools.partial(_program, "kernels"),
    "dependent-launch": functools.partial(_program, "dependent-launch"),
    "warm-speed": functools.partial(_program, "warm-speed"),
    "driver-calls": functools.partial(_program, "driver-calls"),
    "conformance": functools.partial(_conformance, "cuda"),
    "vulkan": vulkan.check,
    "sanitizer": sanitizer.check,
    "nccl": _nccl,
    "training": _training,
    "dry-run": _dry_run,
    "transformers": functools.partial(_pytest, [_TRANSFORMERS]),
    "scenarios": _scenarios,
    # In two halves, since each program pays for a new context.
    "generated": functools.partial(_pytest, [_GENERATED, "-k", "not hooks"]),
    "generated-hooks": functools.partial(_pytest, [_GENERATED, "-k", "hooks"]),
}
_NPU_PARTS: dict[str, Callable[[Trial], None]] = {
    "streams": functools.partial(_program, "streams"),
    "warm-speed": functools.partial(_program, "warm-speed"),
    "conformance": functools.partial(_conformance, "ascend"),
    "driver-calls": functools.partial(_program, "driver-calls"),
    "torch-npu": _torch_npu,
}
PARTS = {"gpu": _GPU_PARTS, "npu": _NPU_PARTS}
