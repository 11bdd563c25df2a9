"""Builds what a part needs. Each part does so itself, since it may be the only one that runs."""

import shutil
from pathlib import Path

import machine
from trial import Ended, Trial, require

_finished: set[Path] = set()


def _step(trial: Trial, *command: str | Path) -> None:
    status, output = trial.capture(*command)
    if status != 0:
        lacks_vulkan = "Could NOT find Vulkan" in output
        require(
            not lacks_vulkan, "the headers of Vulkan 1.3 were not found; name them with VULKAN_SDK"
        )
        trial.quote(output)
        raise Ended("failed", "the build failed")


def _build(trial: Trial, source: str, folder: Path, *options: str) -> Path:
    require(shutil.which("cmake"), "CMake was not found")
    if folder in _finished:
        return folder
    configure = ["cmake", "-S", source, "-B", str(folder), "--log-level=WARNING", *options]
    build = ["cmake", "--build", str(folder), "-j", str(trial.settings.jobs)]
    for command in (configure, build):
        _step(trial, *command)
    _finished.add(folder)
    return folder


def library(trial: Trial) -> Path:
    """The library, the programs in bin/ and the package in python/."""
    folder = trial.settings.build / "library"
    return _build(trial, ".", folder, "-DTALLYHEAP_BUILD_CHECK=ON")


def kernels(trial: Trial) -> Path:
    """The programs of tests/gpu. For a rehearsal, also the stand-in in the library's standins/."""
    is_ascend = trial.settings.kind == "npu"
    if trial.settings.on_standin:
        name, option = "standin", "-DSTANDIN=ON"
    elif is_ascend:
        name, option = "ascend", "-DSTANDIN=OFF"
    else:
        nvcc = machine.find_nvcc()
        require(nvcc, "the CUDA toolkit's nvcc was not found; name it with CUDACXX")
        name, option = "cuda", f"-DCMAKE_CUDA_COMPILER={nvcc}"
    options = (option, f"-DASCEND={is_ascend}", f"-DLIBRARY_BUILD={library(trial)}")
    return _build(trial, "tests/gpu/standalone", trial.settings.build / name, *options)


def vulkan(trial: Trial) -> Path:
    """The programs of tests/vulkan, and the Vulkan example in example/."""
    prefix = trial.settings.build / "installed"
    _step(trial, "cmake", "--install", library(trial), "--prefix", prefix)
    folder = trial.settings.build / "vulkan"
    return _build(trial, "tests/vulkan", folder, f"-DCMAKE_PREFIX_PATH={prefix}")


def driver_path(trial: Trial) -> dict[str, object]:
    """For a rehearsal, puts the stand-in before a real driver."""
    return {"LD_LIBRARY_PATH": library(trial) / "standins"} if trial.settings.on_standin else {}


def require_card(trial: Trial) -> None:
    """Builds the stand-in if that is the card."""
    if trial.settings.on_standin:
        kernels(trial)
    else:
        found = machine.find_cards(trial.settings.kind)
        card = "Ascend NPU" if trial.settings.kind == "npu" else "NVIDIA GPU"
        require(found.cards, f"no {card} can be used here: {found.trouble}")
