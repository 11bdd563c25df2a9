"""What the built library shows to a linker, and what its headers ask of a compiler."""

import re

import pytest


@pytest.fixture
def headers(root):
    return sorted((root / "include" / "tallyheap").glob("*.h"))


@pytest.fixture
def symbols(output_of, build_folder):
    def of(library, *options):
        listing = output_of("nm", "--format=posix", *options, build_folder / "lib" / library)
        lines = (line for line in listing.splitlines() if line and not line.endswith(":"))
        return {line.split()[0].partition("@")[0] for line in lines}

    return of


def test_the_shared_library_exports_exactly_what_the_headers_declare(headers, symbols):
    text = "".join(header.read_text() for header in headers)
    declared = set(re.findall(r"^TALLY_API [^(;]*?(\w+)\(", text, re.MULTILINE))
    assert "tally_alloc" in declared
    assert all(name.startswith("tally_") for name in declared)
    assert symbols("libtallyheap.so", "--dynamic", "--defined-only") == declared


def test_the_static_library_keeps_to_its_two_prefixes(symbols):
    names = symbols("libtallyheap.a", "--extern-only", "--defined-only")
    assert "tally_alloc" in names
    assert {name for name in names if not name.startswith(("tally_", "th_"))} == set()


def test_the_library_needs_nothing_but_the_c_library(output_of, build_folder):
    dynamic = output_of("objdump", "--private-headers", build_folder / "lib" / "libtallyheap.so")
    needed = set(re.findall(r"NEEDED\s+([^.]+)", dynamic))
    assert {name for name in needed if not name.startswith("ld-")} - {"libpthread", "libdl"} == {
        "libc"
    }


def test_the_library_cannot_end_the_process(symbols):
    used = symbols("libtallyheap.so", "--dynamic", "--undefined-only")
    assert "munmap" in used
    assert used & {"abort", "exit", "_exit", "__assert_fail"} == set()


@pytest.mark.parametrize(
    "compiler", [("cc", "-xc", "-std=c99"), ("c++", "-xc++", "-std=c++11")], ids=["c99", "c++11"]
)
def test_each_header_compiles_alone(root, headers, output_of, compiler):
    strict = ("-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only")
    for header in headers:
        program = f"""
            #include <tallyheap/{header.name}>
            int main(void) {{
                tally_stats stats = TALLY_INIT(tally_stats);
                return (int)stats.struct_size;
            }}
        """
        output_of(*compiler, *strict, "-I", root / "include", "-", input=program)
