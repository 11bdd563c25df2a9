"""Lists each public promise as one line. Run as a program, it rewrites the baseline."""

import importlib
import inspect
import json
import os
import pkgutil
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import is_dataclass
from pathlib import Path

import json_answers

ROOT = Path(__file__).resolve().parents[2]
BASELINE = Path(__file__).with_name("public_api.txt")
UNPROMISED_MACROS = {"TALLY_API", "TALLY_VERSION"}


def _output(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


def _children(node, kind):
    return [child for child in node.get("inner", []) if child["kind"] == kind]


def _type(node):
    return node["type"]["qualType"]


def _struct_facts(node):
    name, fields = node["name"], _children(node, "FieldDecl")
    for field in fields:
        offset = f"offsetof(struct {name}, {field['name']})"
        yield f"field {name}.{field['name']}: {_type(field)} at", offset
    # A struct that tells its size may grow at the end.
    if fields and fields[0]["name"] != "struct_size":
        yield f"struct {name}: size", f"sizeof(struct {name})"


def _declared_facts(node):
    """Yields a line's text, and the C expression whose value ends it, or None."""
    name = node.get("name", "")
    if node["kind"] == "EnumDecl":
        for constant in _children(node, "EnumConstantDecl"):
            yield f"constant {constant['name']}:", constant["name"]
    elif not name.startswith("tally_"):
        return
    elif node["kind"] == "RecordDecl":
        yield from _struct_facts(node)
    elif node["kind"] == "FunctionDecl":
        yield f"function {name}: {_type(node)}", None
    elif node["kind"] == "TypedefDecl":
        yield f"type {name}: {_type(node)}", None


def _macro_facts(definitions):
    for name, arguments, body in re.findall(r"#define (TALLY_\w+)(\(.*?\))? (.*)", definitions):
        if name in UNPROMISED_MACROS:
            continue
        if arguments or body.startswith('"'):
            yield f"macro {name}{arguments}: {body}", None
        else:
            yield f"constant {name}:", name


def of_headers(include):
    """Clang names the declarations, and a program that it builds measures them."""
    headers = sorted((include / "tallyheap").glob("*.h"))
    source = "".join(f"#include <tallyheap/{header.name}>\n" for header in headers)
    clang = ("clang", "-xc", "-I", include, "-")
    tree = json.loads(_output(*clang, "-fsyntax-only", "-Xclang", "-ast-dump=json", input=source))
    facts = [fact for node in tree["inner"] for fact in _declared_facts(node)]
    facts += _macro_facts(_output(*clang, "-E", "-dM", input=source))

    prints = "".join(
        f'printf("%s %lld\\n", {json.dumps(text)}, (long long)({value}));\n'
        for text, value in facts
        if value
    )
    source += f"#include <stddef.h>\n#include <stdio.h>\nint main(void) {{\n{prints}}}\n"
    with tempfile.TemporaryDirectory() as folder:
        _output(*clang, "-o", f"{folder}/measure", input=source)
        measured = _output(f"{folder}/measure").splitlines()
    return {*measured, *(text for text, value in facts if not value)}


def of_library(library):
    listing = _output("nm", "--dynamic", "--defined-only", "--format=posix", library)
    (soname,) = re.findall(r"SONAME\s+(\S+)", _output("objdump", "--private-headers", library))
    symbols = re.findall(r"^(\w+)@@(\S+)", listing, re.MULTILINE)
    sizes = Counter(version for _, version in symbols)
    return {
        f"soname {soname}",
        *(f"symbol {name}: {version}" for name, version in symbols),
        *(f"version {version}: {size} symbols" for version, size in sizes.items()),
    }


def of_program(program):
    lines = set()
    for command in re.findall(r"^  ([a-z][a-z-]*)  ", _output(program, "--help"), re.MULTILINE):
        flags = re.findall(r"^  (--[a-z-]+)", _output(program, command, "--help"), re.MULTILINE)
        lines |= {f"command {command}", *(f"flag {command} {flag}" for flag in flags)}
    return lines


def _key_paths(path, values):
    """The keys that every object at `path` has, so that a loss in any one outcome shows."""
    if objects := [value for value in values if isinstance(value, dict)]:
        for key in set.intersection(*map(set, objects)):
            inner = f"{path}.{key}" if path else key
            yield inner
            yield from _key_paths(inner, [value[key] for value in objects])
    if items := [item for value in values if isinstance(value, list) for item in value]:
        yield from _key_paths(f"{path}[]", items)


def of_answers(answers):
    return {f"json {form} {path}" for form in answers for path in _key_paths("", answers[form])}


def _python_facts(name, value):
    yield f"python {name}"
    if inspect.isclass(value):
        members = {**dict.fromkeys(inspect.get_annotations(value)), **vars(value)}
        for member, inner in members.items():
            # Callers only read a dataclass, so its fields may change their order.
            if (member == "__init__" and not is_dataclass(value)) or not member.startswith("_"):
                yield from _python_facts(f"{name}.{member}", inner)
    elif inspect.isfunction(value):
        for position, parameter in enumerate(inspect.signature(value).parameters.values()):
            place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else position
            if parameter.name != "self":
                yield f"python {name}: argument {place} {parameter.name}"


def _print_python_package():
    package = importlib.import_module("tallyheap")
    public = {f"tallyheap.{name}": getattr(package, name) for name in package.__all__}
    for found in pkgutil.iter_modules(package.__path__):
        if not found.name.startswith("_"):
            module = importlib.import_module(f"tallyheap.{found.name}")
            for name, value in vars(module).items():
                is_own = getattr(value, "__module__", None) == module.__name__
                if name in getattr(module, "__all__", ()) or (is_own and name[0] != "_"):
                    public[f"{module.__name__}.{name}"] = value
    for name, value in public.items():
        print(*_python_facts(name, value), sep="\n")


def of_python_package(parent):
    environment = os.environ | {"PYTHONPATH": str(parent)}
    return set(_output(sys.executable, __file__, "--python", env=environment).splitlines())


def of_build(build):
    return (
        of_headers(ROOT / "include")
        | of_library(build / "lib" / "libtallyheap.so")
        | of_program(build / "bin" / "tallyheap")
        | of_answers(json_answers.collect(build))
        | of_python_package(build / "python")
    )


if __name__ == "__main__":
    if sys.argv[1] == "--python":
        _print_python_package()
    else:
        BASELINE.write_text("".join(f"{line}\n" for line in sorted(of_build(Path(sys.argv[1])))))
