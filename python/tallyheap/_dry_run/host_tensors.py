"""Spares the host the memory and time of large tensors, whose values a dry run does not need.

Weights are left hollow: they read as zeros. Everything else keeps its values, since it may be data
that decides a shape.
"""

from __future__ import annotations

import functools
import math
import weakref
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from tallyheap._dry_run import host_pages, kernels, reads
from tallyheap._dry_run.kernels import Arguments, Handler, Kernel, Operator

_LARGE_BYTES = 1 << 20
_HUGE_COUNT = 1 << 24
_TILE_COUNT = 61 << 16  # whole pages, times a prime so that rows do not repeat with the tile
_LOADERS = (
    "torch.nn.init",
    "transformers.core_model_loading",
    "transformers.modeling_utils",
    "accelerate.utils.modeling",
)
_LOADING_METHODS = ("_apply", "load_state_dict")
_BUILDING_METHODS = (*_LOADING_METHODS, "__init__", "apply", "reset_parameters", "init_weights")

_hollow: weakref.WeakSet[Any] = weakref.WeakSet()


def is_hollow(storage: Any) -> bool:
    return storage in _hollow


def is_large(tensor: Tensor) -> bool:
    return tensor.nbytes > _LARGE_BYTES


def hollow_out(tensor: Tensor) -> bool:
    """Counts its storage as hollow only if the tensor is all of it."""
    if not host_pages.clear(tensor):
        return False
    if tensor.nbytes == tensor.untyped_storage().nbytes():
        _hollow.add(tensor.untyped_storage())
    return True


def _could_be_weight(tensor: Tensor) -> bool:
    return is_large(tensor) and tensor.is_floating_point()


def _is_weight(tensor: Tensor) -> bool:
    return isinstance(tensor, Parameter) or is_hollow(tensor.untyped_storage())


def _owner(frame: FrameType) -> object:
    code, variables = frame.f_code, frame.f_locals
    owner = variables.get(code.co_varnames[0]) if code.co_argcount else None
    # Before Python 3.13 this is a copy, which would keep alive what the function deletes.
    if type(variables) is dict and code.co_argcount:
        variables.clear()
    return owner


def _is_called_by(methods: tuple[str, ...]) -> bool:
    """Whether a loader or such a method of a module is at work, and no forward pass or dataset."""
    frame = reads.caller()
    while frame is not None and frame.f_code.co_name != "_call_impl":
        if frame.f_globals.get("__name__") in _LOADERS:
            return True
        owner = _owner(frame) if frame.f_code.co_name in methods else None
        if isinstance(owner, (Module, torch.utils.data.Dataset)):
            return isinstance(owner, Module)
        frame = frame.f_back
    return False


def _draw(operator: Operator, arguments: Arguments, kernel: Kernel) -> Any:
    tensor, outer = arguments["self"], kernels.outermost()
    # What torch.rand() gives is as often compared with a bound, to make a mask.
    if not _could_be_weight(tensor) or (outer is not None and outer.name == "rand"):
        return kernel()
    is_weight = _is_weight(tensor) or _is_called_by(_BUILDING_METHODS)
    return tensor if is_weight and hollow_out(tensor) else kernel()


def _fill(operator: Operator, arguments: Arguments, kernel: Kernel) -> Any:
    tensor = arguments["self"]
    if not is_large(tensor):
        return kernel()
    _hollow.discard(tensor.untyped_storage())
    is_zero = repr(arguments.get("value", 0)) in ("0", "0.0", "False")  # and not -0.0
    return tensor if is_zero and host_pages.clear(tensor) else kernel()


def _make(operator: Operator, arguments: Arguments, kernel: Kernel) -> Any:
    shape = arguments["size"]
    if math.prod(shape) < _HUGE_COUNT or min(shape) < 0 or arguments.get("pin_memory"):
        return kernel()
    if operator.name == "randn" and _is_called_by(_BUILDING_METHODS):
        return kernel()  # and _draw leaves it hollow
    if "nondeterministic_seeded" in operator.tags:
        reads.count(reads.REPEATED)
    tile = operator.overload(**arguments | {"size": [_TILE_COUNT], "device": "cpu"})
    return host_pages.repeat(tile, shape)


def _copy(operator: Operator, arguments: Arguments, kernel: Kernel) -> Any:
    target, source = arguments["self"], arguments["src"]
    if not is_large(target):
        return kernel()
    if _could_be_weight(target) and source.shape == target.shape and source.is_floating_point():
        is_weight = isinstance(target, Parameter) or _is_weight(source)
        if (is_weight or _is_called_by(_LOADING_METHODS)) and hollow_out(target):
            return target
    _hollow.discard(target.untyped_storage())
    return kernel()


def _new_hollow(like: Tensor, shape: Any) -> Tensor:
    result = like.new_empty(shape)
    return result if hollow_out(result) else result.zero_()


def _join(operator: Operator, arguments: Arguments, kernel: Kernel) -> Any:
    """As a loader does with the weights of experts."""
    parts, dim = arguments["tensors"], arguments.get("dim", 0)
    first = parts[0] if parts else None
    if first is None or not _could_be_weight(first) or not -first.dim() <= dim < first.dim():
        return kernel()
    is_regular = all((each.shape, each.dtype) == (first.shape, first.dtype) for each in parts)
    if not is_regular or not (all(map(_is_weight, parts)) or _is_called_by(_LOADING_METHODS)):
        return kernel()
    shape = list(first.shape)
    shape[dim] *= len(parts)
    return _new_hollow(first, shape)


def _scale(operator: Operator, arguments: Arguments, kernel: Kernel) -> Any:
    """The arithmetic with which random weights are given their spread."""
    tensor = arguments["self"]
    if not isinstance(tensor, Tensor) or isinstance(arguments.get("other"), (Tensor, complex)):
        return kernel()
    if not _could_be_weight(tensor) or not is_hollow(tensor.untyped_storage()):
        return kernel()
    return tensor if operator.written else _new_hollow(tensor, tensor.shape)


def _use(operator: Operator, arguments: Arguments, kernel: Kernel) -> Any:
    operands = (arguments.get(name) for name in operator.tensors)
    if any(each is not None and is_hollow(each.untyped_storage()) for each in operands):
        reads.count(reads.HOLLOW)
    return kernel()


def _skip_truncated_normal() -> None:
    """It would test each zero against its bounds, and draw again for as long as one fails."""
    init: Any = torch.nn.init
    draw = init._no_grad_trunc_normal_

    @functools.wraps(draw)
    def draw_if_small(tensor: Tensor, *positional: Any, **keywords: Any) -> Any:
        is_plain = type(tensor) in (Tensor, Parameter) and tensor.is_cpu
        if is_plain and _could_be_weight(tensor) and hollow_out(tensor):
            return tensor
        return draw(tensor, *positional, **keywords)

    init._no_grad_trunc_normal_ = draw_if_small


_HANDLERS: dict[Handler, str] = {
    _draw: "uniform_ normal_",
    _fill: "zero_ fill_.Scalar",
    _make: "ones full rand rand.generator randn randn.generator",
    _copy: "copy_",
    _join: "cat",
    _scale: "mul.Tensor div.Tensor mul_.Tensor div_.Tensor add_.Tensor erfinv_ clamp_",
    _use: "mm addmm bmm convolution index_select",
}


def install() -> None:
    handlers = {name: handler for handler, names in _HANDLERS.items() for name in names.split()}
    kernels.surround("CPU", handlers)
    _skip_truncated_normal()
