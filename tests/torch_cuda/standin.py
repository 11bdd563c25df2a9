"""The environment in which PyTorch's CUDA build runs without a GPU.

As a program: standin.py COMMAND... runs a command in it.
"""

import os
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]


def build_folder():
    return Path(os.environ.get("TALLYHEAP_BUILD_DIR", CHECKOUT / "build")).resolve()


def environment():
    """The variables that put the stand-in runtime before NVIDIA's, over the strict driver."""
    runtime = build_folder() / "lib/dry_run/libtallyheap_cudart.so"
    assert runtime.exists(), f"{runtime} is missing. Run: make checked-build"
    folder = build_folder() / "standins"
    preloaded = f"{folder / 'libstandin_cudnn_search.so'}:{runtime}"
    return {"LD_LIBRARY_PATH": str(folder), "LD_PRELOAD": preloaded}


if __name__ == "__main__":
    variables = environment()
    variables["PYTHONPATH"] = str(build_folder() / "python")
    os.execvpe(sys.argv[1], sys.argv[1:], os.environ | variables)
