"""Answers one question of `tallyheap doctor`. Usage: _tallyheap_doctor.py TOPIC DESCRIPTOR

It runs in the Python under examination, where tallyheap need not be installed. An adapter counts as
working only once the framework's memory has shown up in the books.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import json
import os
import platform
import sys
from collections.abc import Callable
from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_OLDEST_PYTHON = (3, 9)
_BYTES = 1 << 20
# This is a ModelProto of onnx.proto, in protobuf's wire format.
_NEGATION = (
    b"\x08\x08\x42\x02\x10\x11"  # IR version 8, operator set 17
    b"\x3a\x26\x12\x01g"  # a graph of 38 bytes, named g
    b"\x0a\x0b\x0a\x01x\x12\x01y\x22\x03Neg"  # y = Neg(x)
    b"\x5a\x09\x0a\x01x\x12\x04\x0a\x02\x08\x03"  # the input x, of int8
    b"\x62\x09\x0a\x01y\x12\x04\x0a\x02\x08\x03"  # the output y, of int8
)


class _Missing(Exception):
    """Something that an adapter needs is absent, which is no fault. Takes a detail and advice."""


def _tell(
    section: str, name: str, state: str, detail: str | None, advice: str | None, **more: str | None
) -> None:
    finding = {"name": name, "state": state, "detail": detail, "advice": advice, **more}
    line = json.dumps({"section": section, **finding}, ensure_ascii=False) + "\n"
    os.write(int(sys.argv[2]), line.encode(errors="replace"))


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".strip()


@functools.lru_cache(maxsize=None)  # noqa: UP033 (older Pythons must get far enough to be told so)
def _tallyheap() -> Any:
    """The copy that this file is part of. Its parent may be another Python's site-packages."""
    spec = importlib.util.spec_from_file_location("tallyheap", f"{_PACKAGE}/__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules["tallyheap"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _expect_in_books(device: str, make: Callable[[], object]) -> None:
    before = _tallyheap().stats(device).requested_bytes
    kept = make()
    if _tallyheap().stats(device).requested_bytes < before + _BYTES:
        raise RuntimeError(f"a new {type(kept).__name__} is not in the books of {device}")


def _need_device(device: str) -> None:
    try:
        _tallyheap().stats(device)
    except _tallyheap().Error as error:
        raise _Missing(f"{device} does not open", "See its driver above.") from error


def _try_numpy(numpy: Any) -> str:
    _tallyheap().numpy.install()
    _expect_in_books("cpu", lambda: numpy.empty(_BYTES, numpy.uint8))
    return "tallyheap.numpy.install()"


def _try_torch_cpu(torch: Any) -> str:
    _tallyheap().torch.install("cpu")
    _expect_in_books("cpu", lambda: torch.empty(_BYTES, dtype=torch.uint8))
    return "tallyheap.torch.install()"


def _try_torch_cuda(torch: Any) -> str:
    if torch.version.cuda is None:
        raise _Missing(
            "this PyTorch is not built for CUDA", "For NVIDIA GPUs, install one that is."
        )
    _need_device("cuda:0")
    _tallyheap().torch.install("cuda")
    _expect_in_books("cuda:0", lambda: torch.empty(_BYTES, dtype=torch.uint8, device="cuda:0"))
    return "tallyheap.torch.install()"


def _try_cupy(cupy: Any) -> str:
    _need_device("cuda:0")
    _tallyheap().cupy.install()
    _expect_in_books("cuda:0", lambda: cupy.empty(_BYTES, cupy.uint8))
    return "tallyheap.cupy.install()"


def _try_torch_npu(torch_npu: Any) -> str:
    _need_device("ascend:0")
    torch = importlib.import_module("torch")
    _tallyheap().torch.install("npu")
    _expect_in_books("ascend:0", lambda: torch.empty(_BYTES, dtype=torch.uint8, device="npu:0"))
    return "tallyheap.torch.install()"


def _try_onnxruntime(onnxruntime: Any) -> str:
    options = onnxruntime.SessionOptions()
    _tallyheap().onnxruntime.install(options)
    session = onnxruntime.InferenceSession(_NEGATION, options, ["CPUExecutionProvider"])
    bytes_in = importlib.import_module("numpy").zeros(_BYTES, "int8")
    _expect_in_books("cpu", lambda: session.run(None, {"x": bytes_in})[0])
    return "tallyheap.onnxruntime.install(session_options)"


# For each framework, what to install, and its adapters.
_FRAMEWORKS: dict[str, tuple[str, dict[str, Callable[[Any], str]]]] = {
    "numpy": ("numpy", {"numpy": _try_numpy}),
    "torch": ("torch", {"torch-cpu": _try_torch_cpu, "torch-cuda": _try_torch_cuda}),
    "cupy": ("cupy-cuda12x or cupy-cuda13x", {"cupy": _try_cupy}),
    "torch_npu": ("torch-npu", {"torch-npu": _try_torch_npu}),
    "onnxruntime": ("onnxruntime", {"onnxruntime": _try_onnxruntime}),
}


def _examine_python() -> None:
    state, detail, advice = "ok", sys.executable, None
    if sys.version_info < _OLDEST_PYTHON:
        state, advice = "broken", "Name Python 3.9 or newer with --python."
    else:
        try:
            _tallyheap()
        except Exception as error:
            state, detail, advice = "broken", _describe(error), "Install tallyheap again."
    _tell("frameworks", "python", state, detail, advice, version=platform.python_version())


def _examine_adapter(name: str, attempt: Callable[[], str]) -> None:
    try:
        _tell("adapters", name, "ok", attempt(), None)
    except _Missing as lack:
        _tell("adapters", name, "missing", *lack.args)
    except Exception as error:
        # Our own errors say what to do.
        is_ours = isinstance(error, _tallyheap().Error)
        advice = "See whether the framework can allocate there without tallyheap."
        _tell(
            "adapters",
            name,
            "broken",
            *((str(error), None) if is_ours else (_describe(error), advice)),
        )


def _examine_framework(name: str) -> None:
    packages, adapters = _FRAMEWORKS[name]
    if importlib.util.find_spec(name) is None:
        advice = f"If you use it, install {packages}, or name another Python with --python."
        _tell("frameworks", name, "missing", "not installed", advice, version=None)
        return
    try:
        module = importlib.import_module(name)
    except Exception as error:
        advice = f"It fails without tallyheap too. Install {packages} again."
        _tell("frameworks", name, "broken", _describe(error), advice, version=None)
        return
    version = getattr(module, "__version__", None)
    _tell("frameworks", name, "ok", None, None, version=version and str(version))
    for adapter, attempt in adapters.items():
        _examine_adapter(adapter, functools.partial(attempt, module))


if __name__ == "__main__":
    # Importing ONNX Runtime would otherwise report to its makers, which the user did not ask for.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if sys.argv[1] == "python":
        _examine_python()
    else:
        _examine_framework(sys.argv[1])
