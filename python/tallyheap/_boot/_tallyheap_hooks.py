"""Installs each adapter right after the program itself has imported the framework.

This runs at the start of every Python process under `tallyheap run`, so it imports next to nothing.
"""

from __future__ import annotations

import os
import sys
from _thread import get_ident
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Sequence
    from types import ModuleType
    from typing import Any

_FRAMEWORKS = {
    "numpy": "NumPy",
    "onnxruntime": "ONNX Runtime",
    "torch": "PyTorch",
    "torch_npu": "torch_npu",
}
_REPORT_PATH = os.environ.get("_TALLYHEAP_RUN_REPORT", "")
_OBSERVING = os.environ.get("_TALLYHEAP_OBSERVE", "")
_IS_DRY_RUN = "_TALLYHEAP_DRY_RUN" in os.environ
# The modules through which a dry run would change a server, and their patches in outside.py.
_SENDERS = {
    "aim.sdk.repo": "patch_aim",
    "aiobotocore.client": "patch_aioboto",
    "botocore.client": "patch_boto",
    "huggingface_hub.hf_api": "patch_hub",
    "huggingface_hub.repocard": "patch_hub_cards",
    "mlflow.tracking._model_registry.utils": "patch_mlflow_registry",
    "mlflow.tracking._tracking_service.utils": "patch_mlflow_tracking",
    "neptune.metadata_containers.run": "patch_neptune",
    "neptune_scale.api.run": "patch_neptune",
    "requests.adapters": "patch_requests",
    "swanlab": "patch_init",
    "trackio": "patch_trackio",
    "wandb": "patch_init",
}
_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
# For each thread that is installing an adapter, the standard modules that the program's files hide.
_hidden: dict[int, list[str]] = {}


def _find_if_hidden(name: str, hidden: list[str]) -> ModuleSpec | None:
    """Our import of a standard module must not run a file of the program's, such as copy.py."""
    standard = PathFinder.find_spec(name, [os.path.dirname(os.__file__)])
    first = standard and PathFinder.find_spec(name)
    if standard is None or first is None or first.origin == standard.origin:
        return None
    hidden.append(name)
    return standard


def _stop_dry_run(reason: str) -> None:
    """As _dry_run/notes.py does, which cannot be imported if the package is what failed."""
    with open(os.path.join(os.environ["_TALLYHEAP_DRY_RUN"], "notes"), "ab") as notes:
        line = " ".join(["stop", str(os.getpid()), *reason.splitlines()])
        notes.write(line.encode(errors="backslashreplace") + b"\n")
    os._exit(2)


def _attempt(install: Callable[[Any], None], consequence: str) -> None:
    hidden = _hidden[get_ident()] = []
    try:
        import tallyheap
        from tallyheap import _run_report

        install(tallyheap)
        if not _IS_DRY_RUN:
            _run_report.start(_REPORT_PATH)
    except Exception as error:
        if _IS_DRY_RUN:
            _stop_dry_run(f"{consequence}: {error}")
        if sys.stderr is not None:
            sys.stderr.write(f"tallyheap: {consequence}: {error}\n")
    finally:
        _hidden.pop(get_ident(), None)
        # The program's own import of such a name still gets its file.
        for name in hidden:
            sys.modules.pop(name, None)


def _observe(framework: str) -> None:
    from tallyheap import _observing

    _observing.follow_for_run(framework, _OBSERVING)


def _take_over_sessions(_: object) -> None:
    from tallyheap import _onnxruntime_sessions

    _onnxruntime_sessions.take_over()


def _start_dry_run(_: object) -> None:
    from tallyheap._dry_run import session

    session.start()


def _silence(sender: str) -> None:
    def patch(_: object) -> None:
        from tallyheap._dry_run import outside

        outside.apply(_SENDERS[sender], sender)

    _attempt(patch, f"{sender} cannot be kept from changing its server")


def _take_over(framework: str) -> None:
    consequence = f"{_FRAMEWORKS[framework]} runs without it"
    if _IS_DRY_RUN:
        if framework == "torch":
            _attempt(_start_dry_run, f"the dry run cannot be set up in {sys.executable}")
        return
    if _OBSERVING:
        _attempt(lambda _: _observe(framework), consequence)
        return
    if framework == "torch_npu":
        consequence = "torch_npu's memory stays on its own allocator"
        _attempt(lambda package: package.torch.install("npu"), consequence)
        return
    if framework == "onnxruntime":
        _attempt(_take_over_sessions, consequence)
        return
    if framework == "numpy":
        _attempt(lambda package: package.numpy.install(), consequence)
        return
    _attempt(lambda package: package.torch.install("cpu"), consequence)
    if _torch_sees_a_gpu_driver():
        consequence = "PyTorch's CUDA memory stays on its own allocator"
        _attempt(lambda package: package.torch.install("cuda"), consequence)


def _torch_sees_a_gpu_driver() -> bool:
    adapter = sys.modules.get("tallyheap.torch")
    version = sys.modules.get("torch.version")
    is_for_amd = getattr(version, "hip", None) is not None
    return adapter is not None and version is not None and (is_for_amd or adapter._has_cuda())


class _FrameworkLoader:
    """Stands in for a framework's loader until the import starts."""

    def __init__(self, spec: ModuleSpec, action: Callable[[str], None]) -> None:
        self._spec = spec
        self._action = action
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        self._action(self._spec.name)


class _Finder:
    def __init__(self, action: Callable[[str], None], names: Collection[str]) -> None:
        self._action, self._names = action, names
        # Another hook may ask every finder in turn, and so this one again.
        self._searches: set[tuple[int, str]] = set()

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname == "tallyheap":
            # The program's own `import tallyheap` gets this copy too, and so the same books. The
            # parent folder stays off sys.path: it may be another Python's site-packages.
            return PathFinder.find_spec(fullname, [_PACKAGE_PARENT])
        if path is None and fullname not in _FRAMEWORKS and get_ident() in _hidden:
            return _find_if_hidden(fullname, _hidden[get_ident()])
        search = (get_ident(), fullname)
        if fullname not in self._names or search in self._searches:
            return None
        self._searches.add(search)
        try:
            return self._find_framework(fullname, path, target)
        finally:
            self._searches.remove(search)

    def _find_framework(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None
    ) -> ModuleSpec | None:
        # This finder is not in the list if another hook has wrapped it.
        first = sys.meta_path.index(self) + 1 if self in sys.meta_path else 0
        for finder in sys.meta_path[first:]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _FrameworkLoader(spec, self._action)  # type: ignore[assignment]
                return spec
        return None


def on_import(action: Callable[[str], None], names: Collection[str] = _FRAMEWORKS) -> _Finder:
    """Calls back with each module's name, at once for those that are imported already."""
    finder = _Finder(action, names)
    sys.meta_path.insert(0, finder)
    for name in names:
        if sys.modules.get(name) is not None:
            action(name)
    return finder


def start() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        on_import(_take_over)
        if _IS_DRY_RUN:
            on_import(_silence, _SENDERS)
