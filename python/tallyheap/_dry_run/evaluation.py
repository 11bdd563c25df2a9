"""Gives the outputs of one idle kernel their values: computed on the CPU, or invented."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from numbers import Number
from typing import Any

import torch
from torch import Tensor

from tallyheap._dry_run import contents, guesses, reads
from tallyheap._dry_run.contents import GUESSED, REAL, UNIFORM, is_float, is_small
from tallyheap._dry_run.kernels import Arguments, Operator, outermost

_OVERWRITERS = frozenset(("copy_", "fill_", "zero_", "_foreach_copy_", "_foreach_zero_"))
_WITH_UNMARKED_OUTS = frozenset(("_cummax_helper", "_cummin_helper"))
_FAILURES = (RuntimeError, IndexError, ValueError, TypeError)
_FAULTS = ("out of range", "out of bounds", "ZeroDivisionError")
_MOST_BYTES_FROM_HOST = 64 << 20


def _flat(value: Any) -> list[Any]:
    """With the results that a kernel leaves undefined, as those of another device may not."""
    if isinstance(value, (list, tuple)):
        return [each for part in value for each in _flat(part)]
    return [value]


def _is_plain(value: Any) -> bool:
    return isinstance(value, Tensor) and value.layout is torch.strided and not value.is_nested


def _is_output(value: Any) -> bool:
    return _is_plain(value) and value.is_cuda and value.numel() > 0


def _tensors_in(value: Any) -> list[Tensor]:
    return list(filter(_is_plain, _flat(value)))


def _mapped(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, (list, tuple)):
        return [_mapped(each, change) for each in value]
    return torch.device("cpu") if isinstance(value, torch.device) else value


def _seed(generator: Any) -> int:
    """From the state of the GPU's generator, so that a checkpoint's second pass draws the same."""
    generator = generator or torch.cuda.default_generators[torch.cuda.current_device()]
    offset = 0 if contents.captures else generator.get_offset()
    return hash((generator.initial_seed(), offset))


class Evaluation:
    """Made before the kernel runs, since the operators within it may change its inputs."""

    def __init__(self, operator: Operator, arguments: Arguments) -> None:
        self._operator, self._arguments = operator, arguments
        is_random = "generator" in operator.defaults
        self._seed = _seed(arguments.get("generator")) if is_random else None
        self._unread = operator.written if is_random else operator.outs
        if operator.name in _OVERWRITERS or operator.name in _WITH_UNMARKED_OUTS:
            self._unread = operator.written
        self.inputs = [
            tensor
            for name in operator.tensors
            if name not in self._unread
            for tensor in _tensors_in(arguments.get(name))
        ]
        self._held = {id(tensor): contents.content_of(tensor) for tensor in self.inputs}
        self.state = max((content.state for content in self._held.values()), default=REAL)
        written = _tensors_in([arguments.get(name) for name in operator.written])
        self._addresses = set(map(contents.address_of, written + self.inputs))
        self._originals = {
            id(tensor): contents.on_host(tensor).clone()
            for tensor in written
            if tensor.is_cuda
            and id(tensor) in self._held
            and self._held[id(tensor)].state != UNIFORM
            and is_small(tensor)
            and (self.state != UNIFORM or not is_float(tensor))
        }

    # ---- On the CPU ----

    def _is_uniform(self, tensor: Tensor) -> bool:
        return self._held[id(tensor)].state == UNIFORM

    def _element(self, tensor: Tensor) -> Tensor:
        """One that stands for all of a tensor's."""
        if id(tensor) in self._held and not self._is_uniform(tensor):
            return self._value(tensor)
        fill = self._held[id(tensor)].fill if id(tensor) in self._held else 0
        if tensor.dtype is torch.bool and "dynamic_output_shape" in self._operator.tags:
            fill = 1
        return torch.full([1] * tensor.dim(), fill, device="cpu").to(tensor.dtype)

    def _value(self, tensor: Tensor) -> Tensor:
        if id(tensor) in self._originals:
            return self._originals[id(tensor)].clone()
        if id(tensor) not in self._held:
            return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
        if self._is_uniform(tensor):
            return self._element(tensor).expand(tensor.shape).contiguous()
        return contents.on_host(tensor) if tensor.is_cuda else tensor.detach()

    def compute(self, stand_in: Callable[[Tensor], Tensor] | None = None) -> list[Any]:
        """The tensors that the operator writes, or if there are none, those that it returns."""
        operator, change = self._operator, stand_in or self._value
        given = {name: _mapped(value, change) for name, value in self._arguments.items()}
        if self._seed is not None:
            given["generator"] = torch.Generator().manual_seed(self._seed)
        elif "nondeterministic_seeded" in operator.tags:
            raise RuntimeError("it would draw from the program's own generator")
        if operator.name == "histc" and not operator.outs:  # only a GPU's takes integers
            given["self"] = given["self"].double()
        # The 4 of `x % 4` stands where this overload wants a tensor.
        has_numbers = any(isinstance(given.get(name), Number) for name in operator.tensors)
        returned = (operator.overload.overloadpacket if has_numbers else operator.overload)(**given)
        return _flat([given.get(name) for name in operator.written] or returned)

    # ---- Afterwards ----

    def settle(self, returned: Any) -> None:
        written = [self._arguments.get(name) for name in self._operator.written]
        self._results = _flat(written or returned)
        self._outputs = [each for each in self._results if _is_output(each)]
        if not self._outputs:
            return
        if self.state != UNIFORM and self._is_worth_computing():
            try:
                return self._keep(self.compute(), self.state)
            except _FAILURES as error:
                is_certain = self.state == REAL and outermost() is None
                if is_certain and any(words in str(error) for words in _FAULTS):
                    reads.count(reads.FAULT)
        if all(map(is_float, self._outputs)):
            return self._invent(1)
        with contextlib.suppress(*_FAILURES):
            if self._guess():
                return None
        # Beside floats, integers are indices or a solver's status.
        return self._invent(0 if any(map(is_float, self._outputs)) else 1)

    def _is_worth_computing(self) -> bool:
        name, first = self._operator.name, self._outputs[0]
        if name == "isin" and self.state == GUESSED and self._is_guessed_among_real():
            return False
        # Backward kernels do not check the indices that the forward pass gave them.
        if self.state == GUESSED and "backward" in name:
            return False
        if name == "copy_" and not is_float(first) and first.element_size() > 1:
            is_from_host = not any(tensor.is_cuda for tensor in self.inputs)
            if is_from_host and first.nbytes <= _MOST_BYTES_FROM_HOST:
                return True
        return all(map(is_small, self._outputs))

    def _is_guessed_among_real(self) -> bool:
        """As when generation looks for an end token."""
        return all(self._held[id(tensor)].state == REAL for tensor in self.inputs[1:])

    def _is_new(self, output: Tensor) -> bool:
        return contents.address_of(output) not in self._addresses

    def _keep(self, computed: list[Any], state: int) -> None:
        for output, values in zip(self._results, computed):
            if not _is_output(output):
                continue
            # What a kernel gives beside its result, unasked or for backward, differs by device.
            if getattr(values, "shape", None) == output.shape:
                contents.write(output, values, state, self._is_new(output))
            else:
                contents.invent(output, 0, self._is_new(output))

    def _invent(self, fill: int) -> None:
        for output in self._outputs:
            contents.invent(output, fill, self._is_new(output))

    def _guess(self) -> bool:
        """For outputs of which some are integers or booleans."""
        name, last = self._operator.name, self._outputs[-1]
        if name == "isin" and self._is_guessed_among_real():
            self._invent(int(self._arguments.get("invert", False)))
        elif name in guesses.RANKINGS and self._ranks():
            self._invent(0 if not is_small(last) else self._held[id(self.inputs[0])].fill)
            dim = self._arguments.get("dim", self._operator.defaults.get("dim", -1))
            if is_small(last):
                chosen = guesses.ranking(self.inputs[0], dim, last)
                contents.write(last, chosen, GUESSED, self._is_new(last))
        elif any(map(is_float, self._outputs)):
            return False
        elif (fill := self._common_result()) is not None:
            self._invent(fill)
        elif all(each.numel() <= contents.MOST_INTEGERS for each in self._outputs + self.inputs):
            self._keep(self.compute(), GUESSED)
        else:
            return False
        return True

    def _ranks(self) -> bool:
        """Unlike the max() of a whole tensor, or of two."""
        gives_indices = len(self._outputs) == 2 or self._operator.name not in (
            "max",
            "min",
            "median",
        )
        return gives_indices and self._is_uniform(self.inputs[0])

    def _common_result(self) -> int | None:
        """What every element of the result is, where that needs no more than one of them."""
        name, inputs, count = self._operator.name, self.inputs, self._outputs[0].numel()
        is_about_floats = any(is_float(each) and self._is_uniform(each) for each in inputs)
        is_ordering = name in guesses.ORDERINGS and is_about_floats
        if is_ordering and guesses.is_threshold(self._arguments["other"], count):
            return 1
        if not all(self._is_uniform(each) or each.numel() == 1 for each in inputs):
            return None
        if "pointwise" in self._operator.tags or name in _OVERWRITERS:
            return int(self.compute(self._element)[0].item())
        if len(inputs) != 1 or not count:
            return None
        fill: int = self._held[id(inputs[0])].fill
        if name == "any":
            return int(fill != 0 and guesses.is_any_left(inputs[0]))
        if name in ("sum", "count_nonzero"):
            return int(fill * inputs[0].numel() // count)
        return fill if name in guesses.EXTREMES else None
