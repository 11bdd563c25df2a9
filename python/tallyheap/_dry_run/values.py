"""Computes small results on the CPU, since the stand-in's kernels do nothing.

Every CUDA kernel of ATen still runs, and so allocates what it would on a GPU.
"""

from __future__ import annotations

import ctypes
import functools
import threading
import weakref
from typing import Any

import torch
from torch import Tensor

from tallyheap._boot._tallyheap_hooks import on_import
from tallyheap._dry_run import (
    checkpoints,
    contents,
    host_tensors,
    kernels,
    notes,
    reads,
    triton_kernels,
)
from tallyheap._dry_run.contents import BLANK, REAL, UNIFORM, is_float
from tallyheap._dry_run.evaluation import Evaluation
from tallyheap._dry_run.kernels import Arguments, Handler, Kernel, Operator

_NO_ANSWER = -1
_NUMBER_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.cdouble}


class _Thread(threading.local):
    is_answered = False


_thread = _Thread()


def _evaluate(operator: Operator, arguments: Arguments, kernel: Kernel) -> Any:
    evaluation = Evaluation(operator, arguments)
    returned = kernel()
    evaluation.settle(returned)
    return returned


def _evaluate_each(operator: Operator, arguments: Arguments, kernel: Kernel) -> Any:
    """A large tensor in a list does not make the results for the others invented."""
    lists = {name: each for name, each in arguments.items() if type(each) is list and each}
    counts = set(map(len, lists.values()))
    if len(counts) != 1:
        return _evaluate(operator, arguments, kernel)
    evaluations = [
        Evaluation(operator, arguments | {name: [each[index]] for name, each in lists.items()})
        for index in range(counts.pop())
    ]
    returned = kernel()
    for index, evaluation in enumerate(evaluations):
        evaluation.settle(returned and returned[index])
    return returned


def _allocate(operator: Operator, arguments: Arguments, kernel: Kernel) -> Any:
    tensor = kernel()
    contents.declare(tensor, BLANK)
    return tensor


def _resize(operator: Operator, arguments: Arguments, kernel: Kernel) -> Any:
    tensor = arguments["self"]
    address, held = contents.address_of(tensor), contents.content_of(tensor)
    is_kept = tensor.numel() and held.state != UNIFORM and contents.is_small(tensor)
    old = contents.on_host(tensor).flatten().clone() if is_kept else None
    state = UNIFORM if tensor.numel() else BLANK
    kernel()
    if contents.address_of(tensor) != address:
        contents.declare(tensor, state if old is None else BLANK)
        if old is not None and contents.is_small(tensor):
            contents.write(tensor, old.resize_(tensor.shape), held.state, is_new=False)
    return tensor


def _raise_number(operator: Operator, arguments: Arguments, kernel: Kernel) -> Any:
    """Does what the kernel of `2 ** x` does. That one marks the 2 on the card as a number, which
    PyTorch then cannot hand to Python."""
    base, exponent, out = arguments["self"], arguments["exponent"], arguments.get("out")
    if base == 1:
        return _evaluate(operator, arguments, kernel)
    if out is None:
        out = exponent.new_empty(exponent.shape, dtype=torch.result_type(base, exponent))
    on_card = torch.scalar_tensor(base, dtype=_NUMBER_TYPES[type(base)], device=exponent.device)
    return torch.pow(on_card, exponent, out=out)


def _unscale(operator: Operator, arguments: Arguments, kernel: Kernel) -> Any:
    """GradScaler finds no overflow, so the optimizer steps and its state is counted."""
    kernel()
    for gradient in arguments["self"]:
        contents.doubt(gradient)


def _assert(operator: Operator, arguments: Arguments, kernel: Kernel) -> Any:
    kernel()
    condition = arguments["self"]
    is_known = kernels.outermost() is None and contents.content_of(condition).state == REAL
    if is_known and not contents.on_host(condition):
        reads.count(reads.FAULT)


# ---- What the host reads ----


def _count_read(kind: str) -> None:
    outer = kernels.outermost()
    if outer is None:
        reads.count(kind)
    elif "dynamic_output_shape" in outer.tags:
        reads.count(reads.SHAPE)


def _item(operator: Operator, arguments: Arguments, kernel: Kernel) -> Any:
    tensor, copied = arguments["self"], kernel()
    if _thread.is_answered:
        return copied
    held = contents.content_of(tensor)
    if held.state != REAL:
        _count_read(reads.NUMBER if is_float(tensor) else reads.CHOICE)
    return type(copied)(held.fill) if held.state == UNIFORM else copied


def _equal(operator: Operator, arguments: Arguments, kernel: Kernel) -> Any:
    """Its kernel reads what it has compared without an operator."""
    evaluation = Evaluation(operator, arguments)
    kernel()
    first, second = evaluation.inputs
    if evaluation.state != REAL:
        _count_read(reads.CHOICE)
    if evaluation.state == UNIFORM:
        return first.shape == second.shape
    return torch.equal(contents.on_host(first), contents.on_host(second))


def _is_plain_copy(target: Tensor, source: Tensor) -> bool:
    is_alike = (target.shape, target.dtype) == (source.shape, source.dtype)
    return is_alike and target.is_contiguous() and source.is_contiguous()


def _copy(operator: Operator, arguments: Arguments, kernel: Kernel) -> Any:
    target, source = arguments["self"], arguments["src"]
    if target.is_cuda:
        return _evaluate(operator, arguments, kernel)
    held = contents.content_of(source)
    if held.state != UNIFORM:
        kernel()
        target.copy_(contents.on_host(source))
    elif not host_tensors.is_large(target):
        kernel()
        target.fill_(held.fill)
    # The stand-in would visit every page. A copy that converts nothing allocates nothing.
    elif not (host_tensors.hollow_out(target) and _is_plain_copy(target, source)):
        kernel()
    if held.state != REAL and not checkpoints.is_saving():
        _count_read(reads.NUMBER if is_float(source) else reads.CHOICE)
    return target


def _size_read_by(operator: Operator, arguments: Arguments, evaluation: Evaluation) -> int:
    """The count that the kernel copies to the host, to size its outputs."""
    tensor: Tensor = arguments["self"]
    dim: int | None = arguments.get("dim")
    if evaluation.state == UNIFORM:
        return tensor.numel() if dim is None else tensor.size(dim)
    counts_trues = tensor.dtype is torch.bool and operator.name in ("_unique", "_unique2")
    if operator.name == "nonzero" or counts_trues:
        return int(contents.on_host(tensor).count_nonzero())
    return int(evaluation.compute()[0].size(dim or 0))


@functools.cache
def _answer_next_read() -> Any:
    answer = ctypes.CDLL("libcuda.so.1").th_standin_answer_next_read
    answer.argtypes, answer.restype = [ctypes.c_int64], None
    return answer


def _select(operator: Operator, arguments: Arguments, kernel: Kernel) -> Any:
    if _thread.is_answered:
        return kernel()
    evaluation = Evaluation(operator, arguments)
    if evaluation.state != REAL:
        reads.count(reads.SHAPE)
    _answer_next_read()(_size_read_by(operator, arguments, evaluation))
    _thread.is_answered = True
    try:
        returned = kernel()
    finally:
        _thread.is_answered = False
        _answer_next_read()(_NO_ANSWER)
    evaluation.settle(returned)
    return returned


def _suppress_boxes(operator: Operator, arguments: Arguments, kernel: Kernel) -> Any:
    """The idle kernel of torchvision's nms keeps no box, which leaves a detector's heads nothing
    to work on. Training would match invented boxes with no label, and lose the true ones too."""
    evaluation, boxes = Evaluation(operator, arguments), arguments["dets"]
    none = kernel()
    if evaluation.state == REAL:
        return evaluation.compute()[0].to(boxes.device)
    if torch.is_grad_enabled():
        notes.warning(
            "A detector's proposals come from invented scores, and none was kept. Its heads will "
            "see more boxes and need more memory, so the peak is a lower bound."
        )
        return none
    reads.count(reads.SHAPE)
    every = torch.arange(len(boxes), device=boxes.device)
    contents.doubt(every)
    return every


def _follow_torchvision(_: str) -> None:
    if hasattr(torch.ops.torchvision, "nms"):
        kernels.surround("CUDA", {"nms": _suppress_boxes}, "torchvision")


# ---- CUDA graphs ----


def _follow_graphs() -> None:
    """A replay runs no operator, so all that its capture wrote counts as invented."""
    graph_type: Any = torch.cuda.CUDAGraph
    begin, end, replay = graph_type.capture_begin, graph_type.capture_end, graph_type.replay
    captured: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    @functools.wraps(begin)
    def begin_noting(graph: Any, *positional: Any, **keywords: Any) -> None:
        begin(graph, *positional, **keywords)
        contents.captures.append(captured.setdefault(graph, {}))

    @functools.wraps(end)
    def end_noting(graph: Any) -> None:
        contents.captures[:] = [
            each for each in contents.captures if each is not captured.get(graph)
        ]
        end(graph)

    @functools.wraps(replay)
    def replay_noting(graph: Any) -> None:
        replay(graph)
        contents.replay(captured.get(graph, {}))

    graph_type.capture_begin, graph_type.capture_end = begin_noting, end_noting
    graph_type.replay = replay_noting


_HANDLERS: dict[str, Handler] = {
    "empty": _allocate,
    "empty_strided": _allocate,
    "resize_": _resize,
    "copy_": _copy,
    "_local_scalar_dense": _item,
    "equal": _equal,
    "_assert_async": _assert,
    "_amp_foreach_non_finite_check_and_unscale_": _unscale,
    **dict.fromkeys(("nonzero", "_unique", "_unique2", "unique_dim"), _select),
    **dict.fromkeys(("unique_consecutive", "unique_dim_consecutive"), _select),
}
_VIEWS = ("as_strided", "view", "view_as_real", "view_as_complex", "_reshape_alias", "unfold")
_WITHOUT_VALUES = (
    *_VIEWS,
    "set_",
    "is_set_to",
    "record_stream",
    "is_pinned",
    "_efficientzerotensor",
)
_OVER_LISTS = ("_foreach_", "_fused_adam", "_fused_sgd", "_fused_adagrad")


def _handler(name: str) -> Handler:
    return _HANDLERS.get(name, _evaluate_each if name.startswith(_OVER_LISTS) else _evaluate)


def install() -> None:
    names = {full: full.partition(".")[0] for full in [*kernels.names_with_kernel("CUDA"), "copy_"]}
    handlers = {full: _handler(name) for full, name in names.items() if name not in _WITHOUT_VALUES}
    handlers |= dict.fromkeys(("pow.Scalar", "pow.Scalar_out"), _raise_number)
    kernels.surround("CUDA", handlers)
    on_import(_follow_torchvision, ["torchvision.extension"])
    _follow_graphs()
    triton_kernels.install()
    checkpoints.install()


def finish() -> None:
    for sentence in reads.caveats():
        notes.caveat(sentence)
