"""Runs programs on the stand-in GPU alone, without the rest of a dry run."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

JOBS = Path(__file__).resolve().with_name("jobs")
BUILD = Path(os.environ.get("TALLYHEAP_BUILD_DIR", JOBS.parents[2] / "build")).resolve()
PROGRAM = BUILD / "bin/tallyheap"
LIBRARIES = BUILD / "lib/dry_run"
# Peaks of requested bytes on real GPUs. Each job names its snapshot.
REAL_PEAKS = {
    "attention.py": 3_249_143_816,
    "loss.py": 1_048_584_196,
    "decoder.py small 512 infer": 762_608_640,
    "decoder.py medium 1024 train bf16": 24_207_167_496,
}
_SETTINGS = ("TALLYHEAP_", "PYTORCH_", "CUDA_", "PYTHONPATH")


def python(*arguments, status=0, **variables):
    """Gives what the program printed."""
    environment = {key: text for key, text in os.environ.items() if not key.startswith(_SETTINGS)}
    environment |= {
        "LD_AUDIT": LIBRARIES / "libtallyheap_audit.so",
        "LD_LIBRARY_PATH": LIBRARIES,
        "LD_PRELOAD": LIBRARIES / "libtallyheap_cudart.so",
        "XDG_CACHE_HOME": BUILD / "test-cache",
    }
    environment = {key: str(each) for key, each in (environment | variables).items()}
    command = [sys.executable, *map(str, arguments)]
    finished = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    assert finished.returncode == status, finished.stdout + finished.stderr
    return finished.stdout + finished.stderr


_PRELUDE = """
import os, resource
from ctypes import *
from pathlib import Path
cuda, MIB = CDLL(None), 1 << 20

def call(name, *arguments):
    return getattr(cuda, name)(*(c_int64(n) if isinstance(n, int) else n for n in arguments))

def made(name, *arguments):
    result = c_uint64()
    assert call(name, byref(result), *arguments) == 0
    return result.value

def copy(target, source, size, stream=0):
    assert call("cudaMemcpyAsync", target, source, size, 4, stream) == 0

def free_and_total():
    return made("cudaMemGetInfo", byref(total := c_uint64())), total.value

def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
"""


def calls(code, **options):
    """Runs code that calls CUDA through ctypes."""
    return python("-c", _PRELUDE + textwrap.dedent(code), **options)
