"""Builds a shim for the installed PyTorch, once, and loads it."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import functools
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tallyheap._library import LIBRARY_PATH, PACKAGE, Error

_COMPILER_LINES_SHOWN = 20
_loading = threading.Lock()


class Shim(NamedTuple):
    """What one shim is built from. `find_flags` runs only if it has to be built."""

    name: str
    oldest_torch: tuple[int, int]
    newest_torch: tuple[int, int] | None  # that it is known to build for, if that matters
    sources: tuple[Path, ...]
    libraries: tuple[str, ...]
    find_flags: Callable[[], list[str]] = list
    extension: Path | None = None  # the library of an extension of PyTorch's that it is built for


CPU_SHIM = Shim(
    name="torch",
    oldest_torch=(2, 3),  # c10::Allocator::allocate lost its const, and copy_data appeared
    newest_torch=None,
    sources=(PACKAGE / "torch_observer" / "cpu.cpp", PACKAGE / "torch_shim.cpp"),
    libraries=("c10",),
)


class _Torch(NamedTuple):
    version: str
    folder: Path
    flags: tuple[str, ...]
    shim: Shim

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(int(part) for part in self.version.split(".")[:2])


def _dotted(release: tuple[int, int]) -> str:
    return ".".join(map(str, release))


def _installed_torch(shim: Shim) -> _Torch:
    import torch

    found = _Torch(str(torch.__version__), Path(torch.__file__).parent, (), shim)
    if found.release < shim.oldest_torch:
        oldest = _dotted(shim.oldest_torch)
        raise Error(f"PyTorch {found.version} is too old: upgrade it to {oldest} or newer")
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
    # "c++2a" is C++20 by the name that older compilers know too.
    flags = ("-std=c++2a", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", abi)
    return found._replace(flags=flags)


def _shim_name(torch: _Torch) -> str:
    """Covers all that the shim depends on. Not the compiler: a cached shim works without one."""
    facts = (torch.version, torch.folder, torch.flags, os.uname().machine, LIBRARY_PATH.name)
    digest = hashlib.sha256(repr(facts).encode())
    for library in filter(None, (torch.folder / "lib" / "libc10.so", torch.shim.extension)):
        with contextlib.suppress(FileNotFoundError):
            status = library.stat()
            digest.update(f"{status.st_size} {status.st_mtime_ns}".encode())
    for path in (*torch.shim.sources, *sorted((PACKAGE / "include").rglob("*.h"))):
        digest.update(path.read_bytes())
    return f"{torch.shim.name}-{torch.version}-{digest.hexdigest()[:16]}.so"


def _find_compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    missing = f"CXX names '{chosen[0]}', which was not found" if chosen else "none was found"
    raise Error(
        f"the PyTorch adapter needs a C++ compiler on first use, and {missing}. "
        "Install one (on Debian: apt-get install g++), or point CXX at one."
    )


def _advice(torch: _Torch) -> str:
    newest = torch.shim.newest_torch
    if newest is not None and torch.release > newest:
        return f"It is known to build up to {_dotted(newest)}: use that, or upgrade tallyheap."
    return "Set CXX to a C++20 compiler."


def _header_flags(torch: _Torch) -> list[str]:
    flags = [f"-I{torch.folder / 'include'}"]
    if not (torch.folder / "include" / "c10").is_dir():
        # conda-forge moves them to the environment's own folder, which a venv over it shares.
        flags += [
            f"-idirafter{Path(prefix, 'include')}" for prefix in (sys.prefix, sys.base_prefix)
        ]
    return flags


def _compile(torch: _Torch, output: Path) -> None:
    # One translation unit, since reading PyTorch's headers takes most of the time.
    *others, last = (str(path) for path in torch.shim.sources if path.suffix == ".cpp")
    # No run path: the libraries are loaded before the shim is, and are found by their sonames.
    command = [
        *_find_compiler(),
        *torch.flags,
        f"-I{PACKAGE / 'include'}",
        *_header_flags(torch),
        *torch.shim.find_flags(),
        *(word for path in others for word in ("-include", path)),
        last,
        str(LIBRARY_PATH),
        f"-L{torch.folder / 'lib'}",
        *(f"-l{library}" for library in torch.shim.libraries),
        f"-o{output}",
    ]
    try:
        compiler = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        raise Error(f"cannot start the C++ compiler: {error}") from error
    if compiler.returncode != 0:
        complaint = compiler.stderr.decode(errors="replace").splitlines()[:_COMPILER_LINES_SHOWN]
        advice = f"cannot build the adapter for PyTorch {torch.version}. {_advice(torch)}"
        raise Error("\n".join([advice, shlex.join(command), *complaint]))


def _build_and_load(torch: _Torch, shim: Path) -> ctypes.CDLL:
    # The shim appears whole or not at all, even where locks do not work or the machine goes down.
    with tempfile.TemporaryDirectory(dir=shim.parent) as scratch:
        draft = Path(scratch, shim.name)
        _compile(torch, draft)
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(shim)
    return ctypes.CDLL(str(shim))


def _load_through_cache(torch: _Torch, shim: Path) -> ctypes.CDLL:
    with contextlib.suppress(OSError):
        return ctypes.CDLL(str(shim))
    shim.parent.mkdir(parents=True, exist_ok=True)
    with shim.with_suffix(".lock").open("a") as lock:
        # Of the ranks that start together, one builds and the others wait for it.
        with contextlib.suppress(OSError):
            fcntl.lockf(lock, fcntl.LOCK_EX)
        with contextlib.suppress(OSError):
            return ctypes.CDLL(str(shim))
        return _build_and_load(torch, shim)


@functools.cache
def _load_for(torch: _Torch) -> ctypes.CDLL:
    name = _shim_name(torch)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    if cache.is_absolute():
        # A home that is missing, read-only or noexec costs a build in each process, no more.
        with contextlib.suppress(OSError):
            return _load_through_cache(torch, cache / "tallyheap" / "shims" / name)
    try:
        with tempfile.TemporaryDirectory() as folder:
            return _build_and_load(torch, Path(folder, name))
    except OSError as error:
        raise Error(f"cannot load the adapter for PyTorch {torch.version}: {error}") from error


def load_shim(shim: Shim) -> ctypes.CDLL:
    torch = _installed_torch(shim)
    with _loading:
        return _load_for(torch)
