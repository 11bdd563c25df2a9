"""Names PyTorch's modules, and labels their weights, gradients and optimizer state."""

from __future__ import annotations

import gc
import itertools
import os
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from ctypes import py_object
from typing import Any, ClassVar

import torch
from torch.nn import Module
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from tallyheap._faults import Ignoring, is_from_a_signal
from tallyheap._native import encoded, native, record_label
from tallyheap._pace import Pace
from tallyheap._tensors import (
    address_of,
    is_sharded,
    never_compiled,
    nodes_of,
    parts_of,
    saved_by,
    unobserved,
)

WEIGHTS, GRADIENTS, OPTIMIZER, ACTIVATIONS, _, OTHER = range(1, 7)

# These add nothing to a name: the class of the wrapper, and its attribute for what it wraps.
_WRAPPERS = {
    "OptimizedModule": "_orig_mod",
    "DistributedDataParallel": "module",
    "DataParallel": "module",
    "FullyShardedDataParallel": "_fsdp_wrapped_module",
    "CheckpointWrapper": "_checkpoint_wrapped_module",
    "OffloadWrapper": "_checkpoint_wrapped_module",
}
_find_instances = native("th_python_find_instances", py_object, py_object, py_object)


def _members(module: Module, table: str) -> list[tuple[str, Any]]:
    """Avoids the module's methods: a subclass may override them, or it may be half built."""
    return [item for item in vars(module).get(table, {}).items() if item[1] is not None]


def own_tensors(module: Module) -> list[torch.Tensor]:
    return [
        tensor for table in ("_parameters", "_buffers") for _, tensor in _members(module, table)
    ]


def _parameters_of(optimizer: Optimizer) -> list[torch.Tensor]:
    return [each for group in vars(optimizer).get("param_groups", ()) for each in group["params"]]


def _unwrapped(module: Module) -> Module:
    key = _WRAPPERS.get(type(module).__name__)
    inner = dict(_members(module, "_modules")).get(key) if key else None
    return module if inner is None else _unwrapped(inner)


def _tree(root: Module, name: str = "") -> Iterator[tuple[Module, str]]:
    waiting, seen = [(root, name)], set()
    while waiting:
        module, name = waiting.pop()
        if id(module) not in seen:
            seen.add(id(module))
            yield module, name
            inner = _WRAPPERS.get(type(module).__name__)
            for key, child in reversed(_members(module, "_modules")):
                waiting.append((child, name if key == inner else f"{name}.{key}"))


def first_address(root: Module) -> int | None:
    """Of the model's first tensor, or None. It changes when the model is moved or cast."""
    for module, _ in _tree(root):
        for tensor in own_tensors(module):
            return next(parts_of(tensor), (0,))[0]
    return None


def is_compiled_graph(module: Module) -> bool:
    """torch.compile makes these of any work, and their tensors are constants or borrowed."""
    module = _unwrapped(module)
    return issubclass(type(module), torch.fx.GraphModule) and (
        "_param_name_to_source" in vars(module)
        or not any(_members(part, "_parameters") for part, _ in _tree(module))
    )


def _label(tensor: torch.Tensor, kind: int, name: bytes | None) -> None:
    if address := address_of(tensor):
        record_label(address, kind, name, 0, None)
    else:
        for address, _ in parts_of(tensor):
            record_label(address, kind, name, 0, None)


def _label_by_storage(tensors: list[tuple[torch.Tensor, str]], kind: int) -> None:
    """Tensors that are cut from one flat buffer give it the module that holds them all."""
    storages: dict[int, list[tuple[torch.Tensor, str]]] = {}
    for tensor, name in tensors:
        for address, part in parts_of(tensor):
            storages.setdefault(address, []).append((part, name))
    for address, parts in storages.items():
        part, name = parts[0]
        size = part.nbytes
        if len(parts) > 1:
            name = os.path.commonpath([name.replace(".", "/") for _, name in parts]).replace(
                "/", "."
            )
            size = sum({part.storage_offset(): part.nbytes for part, _ in parts}.values())
        record_label(address, kind, encoded(name) or None, size, str(part.device).encode())


def _label_gradient(parameter: torch.Tensor, name: bytes | None) -> None:
    gradient = parameter.grad
    # A view is part of a bucket, which is named after an update.
    if gradient is not None and not gradient._is_view():
        _label(gradient, GRADIENTS, name)


_label_gradient_unobserved = unobserved(_label_gradient)


class _GradientHook:
    """Labels one parameter's gradient. It has no reference to the parameter, since even a weak one
    would forbid swap_tensors."""

    # Each parameter's table of hooks, by the address of its C++ tensor. A later recording reuses
    # it: given a new table, autograd would free the old one even while another thread runs it.
    _tables: ClassVar[weakref.WeakValueDictionary[int, Any]] = weakref.WeakValueDictionary()

    def __init__(self, parameter: Any) -> None:
        self.name: bytes | None = None
        self.has_run = False
        table = parameter._post_accumulate_grad_hooks
        if table is None:
            table = self._tables.get(parameter._cdata)
        if table is None:
            table = self._tables[parameter._cdata] = OrderedDict()
            # Only autograd keeps the table. If the parameter kept it too, swap_tensors would part
            # the two, and hooks that the program added later would never run. As it is, the
            # program's first hook brings a new table, which replaces this one.
            parameter._post_accumulate_grad_hooks = table
            parameter._post_accumulate_grad_hooks = None
        self.handle = RemovableHandle(table)
        table[self.handle.id] = self

    @never_compiled
    def __call__(self, parameter: torch.Tensor) -> None:
        if not torch.compiler.is_compiling():
            self.has_run = True
            try:
                _label_gradient_unobserved(parameter, self.name)
            except Exception as error:
                if is_from_a_signal(error):
                    raise


class Known:
    """What is known of a module or an optimizer, which this does not keep alive."""

    def __init__(self, owner: object, forget: Callable[[object], None]) -> None:
        self.reference = weakref.ref(owner, forget)
        self.name = ""
        self.pace = Pace()
        self.first_address: int | None = None
        self.is_trained = self.is_sharded = False


class Census:
    def __init__(
        self, on_name: Callable[[int, Module, Known], None], on_death: Callable[[int], object]
    ) -> None:
        self.known: dict[int, Known] = {}
        self._on_name, self._on_death = on_name, on_death
        self._roots: dict[str, Known] = {}
        # By the id of the parameter.
        self._hooks: weakref.WeakValueDictionary[int, _GradientHook] = weakref.WeakValueDictionary()

    def remove_hooks(self) -> None:
        for hook in list(self._hooks.values()):
            hook.handle.remove()
        self.known.clear()
        self._roots.clear()

    def _know(self, owner: object) -> Known:
        key = id(owner)
        if key not in self.known:

            @never_compiled
            def forget(_: object) -> None:
                self.known.pop(key, None)
                self._on_death(key)

            self.known[key] = Known(owner, forget)
        return self.known[key]

    def _name_of(self, root: Module) -> str:
        """A model is named for its class, and numbered if another with weights has that name."""
        root = _unwrapped(root)
        known, plain = self._know(root), type(root).__name__
        if known.name or first_address(root) is None:
            return known.name or plain
        for number in itertools.count(1):
            name = plain if number == 1 else f"{plain}#{number}"
            holder = self._roots.get(name)
            if holder is None or holder.reference() is None or holder.name != name:
                break
        self._roots[name] = known
        return name

    def _follow(self, parameter: torch.Tensor, name: str) -> bool:
        if not (parameter.requires_grad and parameter.is_leaf):
            return False
        hook = self._hooks.get(id(parameter)) or _GradientHook(parameter)
        hook.name = encoded(name) or None
        self._hooks[id(parameter)] = hook
        return True

    def _label_weights(self, weights: list[tuple[torch.Tensor, str]]) -> bool:
        """Returns whether any is trained. A tied weight belongs to its first module."""
        weights = list({id(tensor): (tensor, name) for tensor, name in reversed(weights)}.values())
        _label_by_storage(weights, WEIGHTS)
        return sum(self._follow(tensor, name) for tensor, name in weights) > 0

    def _name_for(self, parameter: torch.Tensor) -> str:
        hook = self._hooks.get(id(parameter))
        return hook.name.decode() if hook and hook.name else ""

    def _label_gradients(self, tensors: list[torch.Tensor]) -> None:
        """Only for the thread that trains them: `.grad` can give one that another is freeing."""
        found = [(each.grad, self._name_for(each)) for each in tensors if each.is_leaf]
        _label_by_storage([(each, name) for each, name in found if each is not None], GRADIENTS)

    def count_shards(self, module: Module, name: str) -> None:
        tensors = own_tensors(module)
        self._label_weights([(tensor, name) for tensor in tensors])
        self._label_gradients(tensors)

    def count_model(self, root: Module) -> Known:
        whole = self._know(root)
        whole.first_address = first_address(root)
        with whole.pace:
            weights = []
            for module, name in _tree(root, self._name_of(root)):
                known, tensors = self._know(module), own_tensors(module)
                known.name = name
                known.is_sharded = known.is_sharded or any(map(is_sharded, tensors))
                self._on_name(id(module), module, known)
                weights += [(tensor, name) for tensor in tensors]
            whole.is_trained = self._label_weights(weights)
        return whole

    def count_gradients(self, optimizer: Optimizer) -> None:
        """Labels gradients whose hook did not run: the program or compiled autograd set them."""
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                hook = self._hooks.get(id(parameter))
                if hook is not None and hook.has_run:
                    hook.has_run = False
                    break  # the group's other hooks will have run too
                _label_gradient(parameter, hook.name if hook else None)

    def count_optimizer_if_due(self, optimizer: Optimizer) -> None:
        pace = self._know(optimizer).pace
        if pace.is_due():
            with pace:
                self.count_optimizer(optimizer)
                self._label_gradients(_parameters_of(optimizer))

    def count_optimizer(self, optimizer: Optimizer) -> None:
        parameters, state = _parameters_of(optimizer), vars(optimizer).get("state", {})
        # Parameters of no module: a program's own tensors, or mixed precision's master copies.
        strays = [each for each in parameters if id(each) not in self._hooks]
        self._label_weights([(each, "") for each in strays if each.requires_grad])
        tensors = []
        for parameter in parameters:
            name = self._name_for(parameter)
            values = state[parameter].values() if parameter in state else ()
            tensors += [(each, name) for each in values if isinstance(each, torch.Tensor)]
        _label_by_storage(tensors, OPTIMIZER)

    def count_graph(self, outputs: Iterable[Any]) -> None:
        """For a forward pass that called no module. Modules may then claim the weights."""
        starts = [each.grad_fn if isinstance(each, torch.Tensor) else each.node for each in outputs]
        leaves = []
        for node in nodes_of(starts, {}):
            if type(node).__name__ == "AccumulateGrad":
                leaves.append((node.variable, ""))
            for tensor in saved_by(node):
                # A batch may be a view of the whole data set.
                if tensor.requires_grad or not tensor._is_view():
                    _label(tensor, ACTIVATIONS, None)
        self._label_weights(leaves)

    def count_all(self, running: Module | None = None) -> None:
        """Finds the models that have not run yet, and the whole of which `running` is a part."""
        found = _find_instances(gc.get_objects, (Module, Optimizer))
        modules = [each for each in found if issubclass(type(each), Module)]
        modules = [each for each in modules if not is_compiled_graph(each)]
        children = {id(child) for module in modules for _, child in _members(module, "_modules")}
        roots = [each for each in modules if id(each) not in children and first_address(each)]
        first = [root for root in roots if any(part is running for part, _ in _tree(root))]
        # The running model comes first to get the plain name, and last to label shared weights.
        order = [*first, *roots, *first] if len(roots) > 1 else roots
        for each in (*order, *(each for each in found if issubclass(type(each), Optimizer))):
            with Ignoring(Exception):  # it may be garbage that was never completed
                if issubclass(type(each), Module):
                    self.count_model(each)
                else:
                    self.count_optimizer(each)
