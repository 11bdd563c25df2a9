"""Fetches the peers from their packages, and builds the benchmark program of each.

A peer that cannot be fetched or built leaves its reason in the build folder, for the report.
"""

import argparse
import importlib.metadata
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from report import add_build_argument

SOURCES = Path(__file__).resolve().parent
STATUS_FILE = "peers.json"
# Later releases compile the pool into librmm.so with a private CUDA runtime, which needs a GPU.
RMM_PACKAGES = ["librmm-cu13==26.2.*", "nvidia-cuda-runtime==13.0.*", "nvidia-cuda-crt==13.0.*"]
UMF_PACKAGES = ["umf==1.2.*"]
VMA_PACKAGES = ["vulkan-memory-allocator=3.3.0", "libvulkan-headers"]


class MissingError(Exception):
    """Why a peer cannot be had."""


@dataclass
class Package:
    version: str
    includes: list[Path]
    libraries: list[Path] = field(default_factory=list)
    defines: list[str] = field(default_factory=list)
    runtime: str | None = None  # the soname of the CUDA runtime that it needs

    def compile_flags(self) -> list[str]:
        flags = ["-std=c++20", "-DNDEBUG", *(f"-D{name}" for name in self.defines)]
        return flags + [f"-isystem{path}" for path in self.includes]


def call(what: str, *command: str | Path) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    except OSError as error:
        raise MissingError(f"{what} failed: {command[0]}: {error.strerror}") from None
    if done.returncode != 0:
        lines = (done.stderr or done.stdout).strip().splitlines() or [f"status {done.returncode}"]
        cause = next((line for line in lines if re.search("(?i)error|undefined", line)), lines[-1])
        raise MissingError(f"{what} failed: {cause.strip()}")
    return done.stdout


@dataclass
class Cache:
    folder: Path
    may_download: bool

    def fetch(self, name: str, packages: list[str], install: list[str]) -> Path:
        """Installs once. `install` is a command that ends with the option for a prefix."""
        prefix = self.folder / name
        stamp, wanted = prefix / "installed.txt", "\n".join(packages)
        if stamp.exists() and stamp.read_text() == wanted:
            return prefix
        if not self.may_download:
            raise MissingError("not downloaded")
        print(f"Fetching {' '.join(packages)}", flush=True)
        shutil.rmtree(prefix, ignore_errors=True)
        call(f"installing {packages[0]}", *install, prefix, *packages)
        stamp.write_text(wanted)
        return prefix

    def from_pypi(self, name: str, packages: list[str]) -> tuple[Path, Path]:
        """Returns the prefix and its site-packages."""
        pip = [sys.executable, "-m", "pip", "install", "--ignore-installed", "--prefix"]
        prefix = self.fetch(name, packages, pip)
        return prefix, first(prefix, "lib*/python*/site-packages")


def first(folder: Path, pattern: str) -> Path:
    for path in sorted(folder.glob(pattern)):
        return path
    raise MissingError(f"{folder} has no {pattern}")


def version_in(site: Path, name: str) -> str:
    return next(iter(importlib.metadata.distributions(name=name, path=[str(site)]))).version


def find_pytorch(cache: Cache) -> Package:
    """Takes the torch of this Python, so PYTHONPATH can choose another release."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise MissingError(f"{sys.executable} has no torch")
    torch = Path(spec.origin).parent
    library = torch / "lib" / "libc10_cuda.so"
    if not library.exists():
        raise MissingError("the installed torch is not a CUDA build")
    runtime = re.search(rb"libcudart\.so\.\d+", library.read_bytes())
    if runtime is None:
        raise MissingError("the installed torch does not use the shared CUDA runtime")
    # Triton comes with every CUDA build, and has the toolkit's headers.
    triton = importlib.util.find_spec("triton")
    if triton is None or triton.origin is None:
        raise MissingError("CUDA's headers come with the package triton, which is not installed")
    return Package(
        version_in(torch.parent, "torch"),
        [torch / "include", first(Path(triton.origin).parent, "backends/nvidia/include")],
        [library, torch / "lib" / "libc10.so"],
        ["PYTORCH_C10_DRIVER_API_SUPPORTED"],
        runtime.group().decode(),
    )


def find_rmm(cache: Cache) -> Package:
    _, site = cache.from_pypi("rmm", RMM_PACKAGES)
    includes = "librmm/include", "librmm/include/rapids", "rapids_logger/include"
    return Package(
        version_in(site, "librmm-cu13"),
        [site / path for path in (*includes, "nvidia/cu13/include")],
        [first(site, "librmm/lib*/librmm.so"), first(site, "rapids_logger/lib*/*.so")],
        [
            "LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE",
            "RMM_LOG_ACTIVE_LEVEL=RAPIDS_LOGGER_LOG_LEVEL_OFF",
        ],
        "libcudart.so.13",
    )


def find_umf(cache: Cache) -> Package:
    prefix, site = cache.from_pypi("umf", UMF_PACKAGES)
    return Package(version_in(site, "umf"), [prefix / "include"], [prefix / "lib" / "libumf.so"])


def find_vma(cache: Cache) -> Package:
    conda = next(filter(shutil.which, ("micromamba", "mamba", "conda")), "micromamba")
    create = [conda, "create", "--yes", "--override-channels", "-c", "conda-forge", "--prefix"]
    include = cache.fetch("vma", VMA_PACKAGES, create) / "include"
    return Package(VMA_PACKAGES[0].partition("=")[2], [include, include / "vma"])


PEERS: dict[str, Callable[[Cache], Package]] = {
    "pytorch": find_pytorch,
    "rmm": find_rmm,
    "umf": find_umf,
    "vma": find_vma,
}


def link_placeholder(folder: Path, soname: str) -> Path:
    """An empty library, so that a peer that asks for NVIDIA's runtime has only the stand-in."""
    placeholder = folder / soname
    options = "-shared", f"-Wl,-soname,{soname},--default-symver"
    call("linking the runtime", compiler(), *options, "-xc", os.devnull, "-o", placeholder)
    return placeholder


def compiler() -> str:
    return os.environ.get("CXX", "c++")


def compile_subject(name: str, package: Package, folder: Path) -> Path:
    """Compiles only after a change, since the peers' headers are slow."""
    source, compiled = SOURCES / "subjects" / f"{name}.cpp", folder / f"{name}.o"
    command = [compiler(), "-O3", *package.compile_flags(), "-c", str(source), "-o", str(compiled)]
    inputs = [
        source,
        SOURCES / "harness" / "subject.h",
        SOURCES.parent / "src/dry_run/driver/standin.h",
    ]
    recipe = "\n".join([package.version, *command, *(path.read_text() for path in inputs)])
    stamp = compiled.with_suffix(".recipe")
    if not (compiled.exists() and stamp.exists() and stamp.read_text() == recipe):
        call("compiling", *command)
        stamp.write_text(recipe)
    return compiled


def build(name: str, package: Package, folder: Path) -> None:
    harness = folder / "libbench_harness.a"
    stand_in = harness.resolve().parents[1] / "lib" / "dry_run"
    libraries = [stand_in / "libcuda.so.1"]
    if package.runtime:
        libraries += stand_in / "libtallyheap_cudart.so", link_placeholder(folder, package.runtime)
    libraries += package.libraries
    paths = ":".join(dict.fromkeys(str(path.parent) for path in libraries))
    # The runtime lacks what no allocator calls. A call to it would end the program, naming it.
    options = f"-Wl,--no-as-needed,--allow-shlib-undefined,--disable-new-dtags,-rpath,{paths}"
    objects = compile_subject(name, package, folder), harness
    program = folder / f"ops-{name}"
    call("linking", compiler(), *objects, options, *libraries, "-pthread", "-o", program)
    one_pair = str(1 << 30), "virtual", "loop", "0", "512", "512", "1", "2"
    for mode in (False, True):  # only PyTorch reads it
        setting = f"PYTORCH_CUDA_ALLOC_CONF=expandable_segments:{mode}"
        call("a first run", "env", setting, program, *one_pair)


def build_all(cache: Cache, folder: Path) -> None:
    status = {}
    for name, find in PEERS.items():
        try:
            package = find(cache)
            build(name, package, folder)
            status[name] = {"version": package.version}
        except MissingError as reason:
            print(f"{name} is missing: {reason}", file=sys.stderr)
            status[name] = {"missing": str(reason)}
    (folder / STATUS_FILE).write_text(json.dumps(status))


def tidy_all(cache: Cache, tidy: list[str]) -> bool:
    passed = True
    for name, find in PEERS.items():
        source = SOURCES / "subjects" / f"{name}.cpp"
        try:
            if name == "rmm":
                raise MissingError("clang 14 cannot parse its headers")
            command = [*tidy, str(source), "--", *find(cache).compile_flags()]
            passed &= subprocess.run(command, check=False).returncode == 0
        except MissingError as reason:
            print(f"skipped {source.name}: {reason}")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_build_argument(parser)
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    parser.add_argument("--cache", type=Path, default=cache_home / "tallyheap" / "peers")
    parser.add_argument(
        "--tidy",
        nargs=argparse.REMAINDER,
        metavar="COMMAND",
        help="only run this clang-tidy on the peers that are here already",
    )
    arguments = parser.parse_args()
    cache = Cache(arguments.cache.resolve(), may_download=not arguments.tidy)
    if arguments.tidy:
        return 0 if tidy_all(cache, arguments.tidy) else 1
    folder = arguments.build.resolve() / "bench"
    if not (folder / "libbench_harness.a").exists():
        parser.error(f"{arguments.build} was not built with -DTALLYHEAP_BUILD_BENCH=ON")
    build_all(cache, folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
