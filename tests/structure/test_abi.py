"""What the built library shows to a linker, and what its headers ask of a compiler."""

import re
import subprocess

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
    exported = symbols("libtallyheap.so", "--dynamic", "--defined-only")
    functions = {name for name in exported if not name.startswith("TALLYHEAP_")}
    assert functions == declared, "src/tallyheap.map lists the exports"


def test_a_program_that_was_linked_without_versions_still_runs(
    root, build_folder, symbols, output_of, tmp_path
):
    whole = ("-Wl,--whole-archive", build_folder / "lib/libtallyheap.a", "-Wl,--no-whole-archive")
    earlier = tmp_path / "libtallyheap.so"
    output_of("cc", "-shared", "-Wl,-soname,libtallyheap.so.0", *whole, "-o", earlier)
    names = sorted(name for name in symbols(earlier, "--dynamic") if name.startswith("tally_"))
    source = "".join(f"void {name}(void);" for name in names if name != "tally_version")
    source += f"""
        #include <stdio.h>
        const char *tally_version(void);
        void *every_function[] = {{{", ".join(names)}}};
        int main(void) {{ return puts(tally_version()) < 0; }}
    """
    program = tmp_path / "program"
    output_of("cc", "-o", program, "-xc", "-", "-xnone", earlier, input=source)
    assert "TALLYHEAP_" not in output_of("objdump", "--private-headers", program)
    earlier.unlink()

    variables = {"LD_LIBRARY_PATH": str(build_folder / "lib")}
    done = subprocess.run([program], env=variables, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    assert f'"{done.stdout.strip()}"' in (root / "include/tallyheap/tallyheap.h").read_text()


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
