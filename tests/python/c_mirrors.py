"""Prints C++ assertions that hold if what Python and Julia copy from the C headers is right.

Structs and prototypes are found in the package that is on the path, so a new one needs no entry
here. A struct names its C type with the first word of its docstring.
"""

import ast
import ctypes
import importlib
import importlib.util
import re
import sys
from pathlib import Path
from unittest import mock

import tallyheap
from tallyheap import _library

CHECKOUT = Path(__file__).resolve().parents[2]
HEADERS = sorted((CHECKOUT / "include/tallyheap").glob("*.h"))
PACKAGE = Path(tallyheap.__file__).parent
SOURCES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path.read_text()
    for path in sorted(PACKAGE.rglob("*.py"))
}

# On the left of `mirrors`, void * stands for any pointer.
PREAMBLE = """
#include <dlfcn.h>
#include <cstddef>
#include <type_traits>
struct object;
template <class Ours, class C> constexpr bool mirrors = std::is_same_v<Ours, C>;
template <class Ours, class C>
constexpr bool mirrors<Ours *, C *> = std::is_void_v<Ours> || mirrors<Ours, std::remove_cv_t<C>>;
template <class Result, class... Ours, class CResult, class... C>
constexpr bool mirrors<Result(Ours...), CResult(C...)> =
    mirrors<Result, CResult> && (mirrors<Ours, C> && ...);
template <class T> using pointer = T *;
template <class T, size_t N> using array = T[N];
"""
SIMPLE_TYPES = {
    None: "void",
    _library._check: "tally_status",
    ctypes.c_bool: "bool",
    ctypes.c_char: "char",
    ctypes.c_char_p: "char *",
    ctypes.c_void_p: "void *",
    ctypes.py_object: "void *",
    **{
        getattr(ctypes, f"c_{sign}int{bits}"): f"{sign}int{bits}_t"
        for sign in ("", "u")
        for bits in (8, 16, 32, 64)
    },
}
JULIA_TYPES = {
    "Cstring": ctypes.c_char_p,
    "Int32": ctypes.c_int32,
    "UInt64": ctypes.c_uint64,
    "Ptr{Cvoid}": ctypes.c_void_p,
    "Ptr{Int64}": ctypes.c_void_p,  # the fields of AllocatorStats
    "Ref{UInt64}": ctypes.POINTER(ctypes.c_uint64),
    "Ref{Ptr{Cvoid}}": ctypes.POINTER(ctypes.c_void_p),
}


def holds(condition, subject):
    return f'static_assert({condition}, "{subject}");'


def c_name(struct):
    named = re.match(r"\w+", vars(struct).get("__doc__") or "")
    assert named, f"{struct.__qualname__} needs a docstring that starts with its C type"
    return named[0]


def function_type(result, parameters):
    return f"{spelled(result)}({', '.join(map(spelled, parameters))})"


def spelled(kind):
    if kind in SIMPLE_TYPES:
        return SIMPLE_TYPES[kind]
    if issubclass(kind, ctypes.Array):
        return f"array<{spelled(kind._type_)}, {kind._length_}>"
    if issubclass(kind, ctypes._Pointer):
        return f"pointer<{spelled(kind._type_)}>"
    if issubclass(kind, ctypes._CFuncPtr):
        return f"pointer<{function_type(kind._restype_, kind._argtypes_)}>"
    return c_name(kind)


def check_struct(struct):
    name = c_name(struct)
    yield holds(f"sizeof({name}) == {ctypes.sizeof(struct)}", f"size of {name}")
    for field, kind in struct._fields_:
        place, subject = getattr(struct, field), f"{name}.{field}"
        yield holds(f"offsetof({name}, {field}) == {place.offset}", f"offset of {subject}")
        yield holds(f"sizeof({name}::{field}) == {place.size}", f"size of {subject}")
        yield holds(f"mirrors<{spelled(kind)}, decltype({name}::{field})>", f"type of {subject}")


def check_call(name, result, parameters):
    prototype = function_type(result, parameters)
    return holds(f"mirrors<{prototype}, decltype({name})>", f"prototype of {name}")


def load(module):
    """A framework that is not installed gets a mock, since only declarations are read."""
    for package in re.findall(r"^import (\w+)$", SOURCES[module], re.MULTILINE):
        if package not in sys.modules and importlib.util.find_spec(package) is None:
            sys.modules[package] = mock.MagicMock()
    return vars(importlib.import_module(module))


def check_structs():
    for module, source in SOURCES.items():
        for node in ast.walk(ast.parse(source)):
            bases = map(ast.unparse, getattr(node, "bases", ()))
            if any(base.endswith(("Structure", "Union")) for base in bases):
                yield from check_struct(load(module)[node.name])


def address_of(function):
    return ctypes.cast(function, ctypes.c_void_p).value


def check_library_calls():
    """A call with no prototype would pass each pointer as an int."""
    library = _library.library
    names = re.findall(r"^TALLY_API .*?(\w+)\(", "".join(map(Path.read_text, HEADERS)), re.M)
    by_address = {address_of(library[name]): name for name in names}
    callers = [module for module, source in SOURCES.items() if re.search(r"\btally_", source)]
    members = [member for module in callers for member in load(module).values()]
    for name in re.findall(r"\blibrary\.(tally_\w+)", "".join(SOURCES.values())):
        assert getattr(library, name).argtypes is not None, f"{name} has no prototype"
    for member in (*members, *vars(library).values()):
        is_typed = isinstance(member, ctypes._CFuncPtr) and member.argtypes is not None
        if is_typed and address_of(member) in by_address:
            yield check_call(by_address[address_of(member)], member.restype, member.argtypes)


def check_native_calls():
    """Those of libtallyheap_stack, which has its prototypes in its C files."""
    for path in (CHECKOUT / "python/native").glob("p*.c"):
        yield from re.findall(r"^TALLY_API [^;]*;", path.read_text(), re.MULTILINE)
    for source in SOURCES.values():
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "native":
                scope = {"ctypes": ctypes, **vars(ctypes)}
                name, *types = (eval(ast.unparse(each), scope) for each in node.args)
                yield check_call(name, types[0] if types else None, types[1:])


def constant(module, name):
    """Runs its assignment alone, since importing the module may import PyTorch."""
    scope = {}
    exec(re.search(rf"^(\w+, )*{name}\b[\w, ]* = .*", SOURCES[module], re.MULTILINE)[0], scope)
    return scope[name]


def check_constants():
    kinds = ("WEIGHTS", "GRADIENTS", "OPTIMIZER", "ACTIVATIONS", "OTHER")
    phases = ("_FORWARD", "_BACKWARD", "_OPTIMIZER")
    board = load("tallyheap._board")
    values = {
        "UNSET + 1": _library.UNSET + 1,  # C has no literal for the number itself
        "EVENT_IS_AUTOMATIC": constant("tallyheap._recording", "_IS_AUTOMATIC"),
        **{f"MEMORY_{name}": constant("tallyheap._torch_census", name) for name in kinds},
        **{f"PHASE{name}": constant("tallyheap._torch_labels", name) for name in phases},
        **{f"TERM_{name.upper()}": number for number, name in enumerate(board["_KINDS"])},
        **{f"RELATION_{name.upper()}": bit for name, bit in board["_RELATIONS"].items()},
    }
    return (holds(f"TALLY_{name} == {value}", f"TALLY_{name}") for name, value in values.items())


def check_julia():
    """The module reads its one struct as a vector of Int64."""
    source = (CHECKOUT / "julia/src/Tallyheap.jl").read_text()
    fields = [(name, ctypes.c_int64) for name in re.findall(r"^ +(\w+)::Figure$", source, re.M)]
    members = {"__doc__": "tally_xla_stats", "_fields_": fields}
    yield from check_struct(type("AllocatorStats", (ctypes.Structure,), members))
    calls = re.findall(r"@ccall library\.(\w+)\((.*)\)::(\w+)\)$", source, re.MULTILINE)
    assert len(calls) == source.count("@ccall")
    for name, arguments, result in calls:
        parameters = [JULIA_TYPES[each] for each in re.findall(r"::([\w{}]+)", arguments)]
        yield check_call(name, JULIA_TYPES[result], parameters)


if __name__ == "__main__":
    print(*(f'#include "{header}"' for header in HEADERS), PREAMBLE, sep="\n")
    checks = check_structs, check_library_calls, check_native_calls, check_constants, check_julia
    for check in checks:
        print(*check(), sep="\n")
