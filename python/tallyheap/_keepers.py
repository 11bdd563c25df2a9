"""Tells a recording what holds each tensor and array, by following references from the program's
variables. It goes through the interpreter's own accessors, so none of the program's code runs."""

from __future__ import annotations

import collections
import gc
import itertools
import os
import sys
import threading
import time
import types
from collections.abc import Iterator
from ctypes import c_bool
from typing import Any, NamedTuple

from tallyheap._faults import Ignoring
from tallyheap._native import encoded, native, record_keeper

_OUR_FOLDER = os.path.dirname(__file__) + "/"
_FRAMEWORKS = {"torch", "numpy", "sympy"}  # too large to search
_MOST_ITEMS, _ITEMS_PER_TURN = 10_000, 256
_FEWEST_COLLECTED = 3
_IS_FUNCTION = 1  # inspect.CO_OPTIMIZED
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"
_CONTAINERS = (list, tuple, dict, set, frozenset, collections.deque)
_ATOMS = frozenset(map(id, (int, float, complex, bool, str, bytes, type(None))))
# Through these, all of Python can be reached.
_DEAD_ENDS = (types.ModuleType, types.CodeType, types.FrameType, types.BuiltinFunctionType)
_module_members = vars(types.ModuleType)["__dict__"].__get__
_class_members = vars(type)["__dict__"].__get__
_class_name = vars(type)["__name__"].__get__
_class_bases = vars(type)["__mro__"].__get__


class _Holder(NamedTuple):
    """The last named reference on the way to an object."""

    name: str
    place: str  # such as "in train.py" or "of Model"
    noun: str  # "variable" or "attribute", or the type of the container that it names
    is_final: bool = False  # it is a collection, and no attribute of its items replaces its name

    def __str__(self) -> str:
        article = "" if self.noun == "attribute" else "the "
        return f"{article}{self.noun} `{self.name}` {self.place}"


_References = Iterator[tuple[object, _Holder]]


def _is_the_programs(file: object) -> bool:
    return (
        type(file) is str
        and not file.startswith((_STANDARD_LIBRARY, _OUR_FOLDER, "<frozen"))
        and "-packages/" not in file
    )


def _may_hold_tensors(module: object) -> bool:
    return type(module) is str and module.partition(".")[0] not in _FRAMEWORKS


def _named(members: dict[Any, Any], place: str, noun: str) -> _References:
    for name, value in list(dict.items(members)):
        if type(name) is str and id(type(value)) not in _ATOMS and not name.startswith("__"):
            is_container = noun == "variable" and issubclass(type(value), _CONTAINERS)
            yield value, _Holder(name, place, _class_name(type(value)) if is_container else noun)


def _locals_of(frame: types.FrameType) -> dict[str, Any]:
    code = frame.f_code
    # A traced frame is left alone, since a debugger writes f_locals back to the variables.
    if not code.co_flags & _IS_FUNCTION or frame.f_trace is not None:
        return {}
    found = frame.f_locals
    copy = dict(found)
    # Until Python 3.13 the frame keeps that dict, which would keep the values alive. Any reference
    # beyond the frame's, this one and the argument is the program's own call of locals().
    if type(found) is dict and sys.getrefcount(found) <= 3:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            found.pop(name, None)
    return copy


def _frames() -> Iterator[types.FrameType]:
    """This thread's, and those that an exception which ended the program has left behind."""
    frame: types.FrameType | None = sys._getframe()
    running = []
    while frame is not None:
        # Our own frames would make a cycle with this list, and keep the program's variables alive.
        if not frame.f_code.co_filename.startswith(_OUR_FOLDER):
            running.append(frame)
        frame = frame.f_back
    yield from reversed(running)
    traceback = getattr(sys, "last_traceback", None)
    while type(traceback) is types.TracebackType:
        yield traceback.tb_frame
        traceback = traceback.tb_next


def _globals(are_the_programs: bool) -> _References:
    for name, module in list(sys.modules.items()):
        if issubclass(type(module), types.ModuleType) and _may_hold_tensors(name):
            members = _module_members(module)
            file = members.get("__file__")
            if are_the_programs and (name == "__main__" or _is_the_programs(file)):
                # Python removes __file__ from a script that has ended.
                file = file or next(iter(sys.argv), None)
                where = os.path.basename(file) if type(file) is str and file[-3:] == ".py" else name
                yield from _named(members, f"in {where}", "variable")
            elif not are_the_programs and type(file) is str and "-packages/" in file:
                yield from _named(members, f"in {name}", "variable")


def _locals(are_the_programs: bool) -> _References:
    for frame in _frames():
        file = frame.f_code.co_filename
        if _is_the_programs(file) == are_the_programs and not file.startswith(_OUR_FOLDER):
            place = f"of {frame.f_code.co_name}() in {os.path.basename(file)}"
            yield from _named(_locals_of(frame), place, "variable")


def _attributes_of(instance: object) -> dict[str, Any]:
    found = {}
    for base in _class_bases(type(instance)):
        members = _class_members(base)
        for name, member in members.items() if "__slots__" in members else ():
            if type(member) is types.MemberDescriptorType:
                with Ignoring(AttributeError):
                    found[name] = member.__get__(instance)
        if type(members.get("__dict__")) is types.GetSetDescriptorType:
            found.update(dict.items(members["__dict__"].__get__(instance)))
    return found


def _items_of(container: Any, base: Any) -> list[object]:
    """The newest first, and of a dict its values."""
    if base is dict:
        container, base = dict.values(container), type({}.values())
    items = getattr(base, "__reversed__", base.__iter__)(container)
    return list(itertools.islice(items, _MOST_ITEMS))


def _are_alike(items: list[object]) -> bool:
    last = items[:_FEWEST_COLLECTED]
    return len(last) == _FEWEST_COLLECTED and len({id(type(item)) for item in last}) == 1


class _Search:
    def __init__(self, seconds: float) -> None:
        self._deadline = time.thread_time() + seconds
        self._seen: dict[int, object] = {}  # which also keeps each id from being used again
        self._told: set[int] = set()
        self._graphs: list[tuple[Any, _Holder]] = []
        # `.grad` can give a tensor that another thread is freeing.
        self._is_alone = threading.active_count() == 1
        self._tensors: Any = sys.modules.get("tallyheap._tensors")
        self._tensor_type: Any = self._tensors.torch.Tensor if self._tensors else ()
        self._array_type: Any = getattr(sys.modules.get("numpy"), "ndarray", ())

    def _has_time(self) -> bool:
        return time.thread_time() < self._deadline

    def shorten(self, seconds: float) -> None:
        self._deadline = min(self._deadline, time.thread_time() + seconds)

    def _is_new(self, thing: object) -> bool:
        is_new = id(thing) not in self._seen
        self._seen[id(thing)] = thing
        return is_new

    def _tell(self, address: int, description: str) -> None:
        if address and address not in self._told:
            self._told.add(address)
            record_keeper(address, encoded(description))

    def _tell_tensor(self, tensor: Any, description: str) -> None:
        for address, _ in self._tensors.parts_of(tensor):
            self._tell(address, description)

    def _visit_tensor(self, tensor: Any, holder: _Holder) -> None:
        self._tell_tensor(tensor, str(holder))
        members = self._tensors.torch._C.TensorBase
        # A view that was changed in place may refuse to give its grad_fn.
        with Ignoring(RuntimeError):
            if (node := members.grad_fn.__get__(tensor)) is not None:
                self._graphs.append((node, holder))
            elif self._is_alone and (gradient := members.grad.__get__(tensor)) is not None:
                self._tell_tensor(gradient, f"the gradient of a tensor in {holder}")

    def _referents(self, thing: Any, holder: _Holder) -> _References:
        kind = type(thing)
        if issubclass(kind, self._tensor_type):
            self._visit_tensor(thing, holder)
        elif issubclass(kind, self._array_type):
            base = self._array_type.base.__get__(thing)
            if base is None:
                interface = self._array_type.__array_interface__.__get__(thing)
                self._tell(interface["data"][0], str(holder))
            yield base, holder
        elif issubclass(kind, type):
            members = dict(_class_members(thing))
            if _may_hold_tensors(members.get("__module__")):
                yield from _named(members, f"of {_class_name(thing)}", "attribute")
        elif kind is types.FunctionType:
            place = f"of {thing.__name__}()"
            for name, cell in zip(thing.__code__.co_freevars, thing.__closure__ or ()):
                for value in gc.get_referents(cell):
                    yield from _named({name: value}, place, "variable")
            yield thing.__defaults__, _Holder("__defaults__", place, "attribute")
            yield from _named(vars(thing), place, "attribute")
        elif not issubclass(kind, _DEAD_ENDS):
            base = next((base for base in _CONTAINERS if issubclass(kind, base)), None)
            if base is None:
                yield from self._attributes(thing)
                items = gc.get_referents(thing)
            else:
                items = _items_of(thing, base)
                holder = holder._replace(is_final=base is not tuple and _are_alike(items))
                items += _items_of(dict.keys(thing), type({}.keys())) if base is dict else ()
            yield from zip(items, itertools.repeat(holder))

    def _attributes(self, thing: object) -> _References:
        attributes, name = _attributes_of(thing), _class_name(type(thing))
        if name == "_lru_cache_wrapper" and type(attributes.get("__name__")) is str:
            cache = _Holder(
                attributes["__name__"], f"in {attributes.get('__module__')}", "cache of", True
            )
            yield from zip(gc.get_referents(thing), itertools.repeat(cache))
        for table in ("_parameters", "_buffers", "_modules"):
            if issubclass(type(attributes.get(table)), dict):
                attributes.update(dict.items(attributes.pop(table)))
        yield from _named(attributes, f"of {name}", "attribute")

    def _follow_graph(self, start: Any, holder: _Holder) -> None:
        description = f"the autograd graph of a tensor in {holder}"
        for node in self._tensors.nodes_of([start], self._seen):
            if not self._has_time():
                return
            for tensor in self._tensors.saved_by(node):
                self._tell_tensor(tensor, description)

    def _spread(self, roots: _References) -> None:
        """Breadth first, so that a block gets the nearest name, and in turns, so that one vast
        collection does not use up the time."""
        waiting: collections.deque[tuple[_References, _Holder | None]]
        waiting = collections.deque([(roots, None)])
        while waiting and self._has_time():
            references, final = waiting.popleft()
            turn = []
            with Ignoring(Exception):  # one odd object must not end the search
                turn = list(itertools.islice(references, _ITEMS_PER_TURN))
            for thing, nearest in turn:
                if id(type(thing)) not in _ATOMS and self._is_new(thing):
                    holder = final or nearest
                    onward = self._referents(thing, holder)
                    waiting.append((onward, holder if holder.is_final else None))
            if len(turn) == _ITEMS_PER_TURN:
                waiting.append((references, final))

    def follow(self, roots: _References) -> None:
        """Variables that hold one tensor come last: `loss` is also the last item of `losses`."""
        singles = []

        def others() -> _References:
            for root in roots:
                if issubclass(type(root[0]), (self._tensor_type, self._array_type)):
                    singles.append(root)
                else:
                    yield root

        # The others get only half of the time, so that some is left for the single tensors.
        deadline, self._deadline = self._deadline, (self._deadline + time.thread_time()) / 2
        self._spread(others())
        self._deadline = deadline
        self._spread(iter(singles))
        if self._graphs:
            with self._tensors.graph_lock:
                if not native("th_pytorch_is_in_backward", c_bool)():
                    for node, holder in self._graphs:
                        self._follow_graph(node, holder)
            self._graphs.clear()


def find_keepers(seconds: float, *, in_packages: bool) -> None:
    """Searches for `seconds` of processor time. A block that is not reached gets no keeper."""

    def search() -> None:
        roots = [*_globals(True), *_locals(True)]
        search = _Search(seconds)
        search.follow(iter(roots))
        search.follow(_locals(False))
        if in_packages:
            search.shorten(seconds / 10)
            search.follow(_globals(False))

    tensors = sys.modules.get("tallyheap._tensors")
    with Ignoring(Exception):
        (tensors.unobserved(search) if tensors else search)()
