"""The environment in which PyTorch's CUDA build runs without a GPU.

As a program: standin.py COMMAND... runs a command in it.
"""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]


def build_folder():
    return Path(os.environ.get("TALLYHEAP_BUILD_DIR", CHECKOUT / "build")).resolve()


def header_flags():
    wheels = Path(sysconfig.get_path("platlib"), "nvidia")
    folders = [header.parent for header in wheels.glob("*/include/cuda_runtime_api.h")]
    assert folders, f"{sys.executable} lacks the CUDA build of PyTorch from PyPI"
    fallback = CHECKOUT / "python/tallyheap/torch_cuda/fallback"
    return [f"-isystem{folders[0]}", f"-idirafter{fallback}"]


def environment(scratch):
    """Compiles runtime/ into a folder, and gives the variables that put it before NVIDIA's."""
    driver, runtime = build_folder() / "standins/libcuda.so.1", Path(scratch, "libruntime.so")
    options = ["-std=gnu11", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", *header_flags()]
    sources = sorted((HERE / "runtime").glob("*.c"))
    sources += [*CHECKOUT.glob("src/dry_run/libraries/*.c"), CHECKOUT / "src/dry_run/order.c"]
    options += ["-D_GNU_SOURCE", f"-I{CHECKOUT}/src"]
    subprocess.run(["cc", *options, *sources, driver, "-o", runtime], check=True)
    search = Path(scratch, "libcudnn_search.so")
    subprocess.run(["cc", *options, HERE / "cudnn_search.c", "-o", search], check=True)
    return {"LD_LIBRARY_PATH": str(driver.parent), "LD_PRELOAD": f"{search} {runtime}"}


if __name__ == "__main__":
    variables = environment(build_folder() / "standins")
    variables["PYTHONPATH"] = str(build_folder() / "python")
    os.execvpe(sys.argv[1], sys.argv[1:], os.environ | variables)
