"""What this machine has: cards, tools and packages."""

import collections
import ctypes
import functools
import hashlib
import importlib.metadata
import importlib.util
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

CHECKOUT = Path(__file__).resolve().parents[2]
STANDIN = "None: the stand-in driver"
_SECONDS_TO_ANSWER = 60
_SOURCES = ("bench", "cmake", "include", "python", "scripts", "src", "tests")
_SOURCE_KINDS = {".c", ".h", ".cpp", ".cu", ".py", ".txt", ".cmake"}


class Cards(NamedTuple):
    cards: tuple[str, ...] = ()
    cuda: str = ""
    trouble: str = "the driver has no card"


def _output_of(*command: str | Path) -> str:
    """Empty if the command is missing, fails or hangs."""
    try:
        child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    except OSError:
        return ""
    try:
        output = child.communicate(timeout=_SECONDS_TO_ANSWER)[0]
    except subprocess.TimeoutExpired:
        child.kill()  # and no wait, since a process that is stuck in the driver never ends
        return ""
    return output.decode(errors="replace").strip() if child.returncode == 0 else ""


@functools.cache
def find_cards(kind: str) -> Cards:
    answer = _output_of(sys.executable, Path(__file__).with_name("cards.py"), kind)
    if not answer:
        return Cards(trouble="the driver crashed or hung when it was asked for its cards")
    # A driver may log to the same output, also at exit.
    found = Cards(**json.loads(re.findall(r"^\{.*\}$", answer, re.MULTILINE)[-1]))
    if found.cards and kind == "gpu":
        # Without persistence mode, a card that no process has open is set up anew for the next.
        ctypes.CDLL("libcuda.so.1").cuInit(0)
    return found


def _find_tool(variable: str, name: str, *folders: str | Path) -> str | None:
    homes = [Path(home, "bin") for home in (os.environ.get("CUDA_HOME"), "/usr/local/cuda") if home]
    path = os.pathsep.join(map(str, [*folders, os.environ.get("PATH", ""), *homes]))
    return shutil.which(os.environ.get(variable) or name, path=path)


def find_nvcc() -> str | None:
    return _find_tool("CUDACXX", "nvcc")


def find_sanitizer() -> str | None:
    beside_nvcc = [Path(nvcc).parent] if (nvcc := find_nvcc()) else []
    return _find_tool("COMPUTE_SANITIZER", "compute-sanitizer", *beside_nvcc)


def package_version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def torch_cuda_version() -> str | None:
    """Read from a file, since the import takes seconds."""
    torch = importlib.util.find_spec("torch")
    if torch is None or torch.origin is None:
        return None
    text = Path(torch.origin).with_name("version.py").read_text()
    found = re.search(r"^cuda\b.*= *['\"]([\d.]+)", text, re.MULTILINE)
    return found[1] if found else None


def _source() -> str:
    """The digest also tells apart trees that have changes, or no git."""
    digest = hashlib.sha256()
    for path in sorted(path for folder in _SOURCES for path in (CHECKOUT / folder).rglob("*")):
        if path.suffix in _SOURCE_KINDS and path.is_file():
            digest.update(path.read_bytes())
    header = (CHECKOUT / "include/tallyheap/tallyheap.h").read_text()
    version = re.findall(r'TALLY_VERSION "(.*)"', header)[0]
    has_git = (CHECKOUT / ".git").exists()
    commit = _output_of("git", "-C", CHECKOUT, "rev-parse", "--short", "HEAD") if has_git else ""
    return f"{version}, commit {commit or 'unknown'}, sources {digest.hexdigest()[:12]}"


def _version_line(tool: str | None, mark: str = "") -> str:
    lines = _output_of(*shlex.split(tool), "--version").splitlines() if tool else []
    return next((line for line in lines if mark in line), "not found")


def _nvidia_driver(found: Cards) -> str:
    release = _output_of("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader")
    return f"{release.splitlines()[0] if release else 'unknown'}, for CUDA {found.cuda}"


def _ascend_driver() -> str:
    release = re.search(r"Version: *([^\s|]+)", _output_of("npu-smi", "info"))
    return release[1] if release else "unknown"


def _describe_cards(kind: str) -> dict[str, str]:
    found = find_cards(kind)
    if not found.cards:
        return {"Card": f"None: {found.trouble}"}
    counts = collections.Counter(found.cards)
    return {
        "Card": "; ".join(f"{count} x {card}" for card, count in counts.items()),
        "Driver": _ascend_driver() if kind == "npu" else _nvidia_driver(found),
    }


def _python_with(*names: str) -> str:
    packages = [f"{name} {version}" for name in names if (version := package_version(name))]
    return ", ".join([platform.python_version(), *packages])


def _nvidia_software() -> dict[str, str]:
    torch, cuda = package_version("torch"), torch_cuda_version()
    settings = [f"{key}={text}" for key, text in os.environ.items() if key.startswith("NCCL_")]
    return {
        "nvcc": _version_line(shlex.quote(find_nvcc() or "nvcc"), "release"),
        "Python": _python_with("pytest", "transformers", "nvidia-nccl-cu12", "nvidia-nccl-cu13"),
        "PyTorch": f"{torch}, for CUDA {cuda}" if cuda else torch or "not found",
        "NCCL's settings": " ".join(sorted(settings)) or "none",
    }


def _ascend_software() -> dict[str, str]:
    home = os.environ.get("ASCEND_HOME_PATH")
    return {
        "CANN": Path(home).resolve().name if home else "ASCEND_HOME_PATH is not set",
        "Python": _python_with("pytest", "torch", "torch_npu"),
        "Visible chips": os.environ.get("ASCEND_RT_VISIBLE_DEVICES", "all"),
    }


def describe(kind: str, on_standin: bool) -> dict[str, str]:
    return {
        **({"Card": STANDIN} if on_standin else _describe_cards(kind)),
        "tallyheap": _source(),
        "System": f"{platform.platform()}, {os.cpu_count()} cores",
        "C compiler": _version_line(os.environ.get("CC") or "cc"),
        "C++ compiler": _version_line(os.environ.get("CXX") or "c++"),
        "CMake": _version_line("cmake"),
        **(_ascend_software() if kind == "npu" else _nvidia_software()),
    }
