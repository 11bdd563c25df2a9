"""What `cmake --install` gives, after the tree has been moved."""

import os
import re
import sys

ONE_LIBRARY = """
import ctypes, sys, numpy, tallyheap
ctypes.CDLL(sys.argv[1])
array = numpy.empty(1000, numpy.uint8)
maps = open("/proc/self/maps").read().split()
print(tallyheap.stats().requested_bytes >= 1000, *{m for m in maps if "libtallyheap.so" in m})
"""


def test_it_has_the_headers_and_both_libraries(root, prefix, output_of):
    def headers(folder):
        return sorted(path.name for path in (folder / "include" / "tallyheap").iterdir())

    assert headers(prefix) == headers(root)
    version = output_of(prefix / "bin" / "tallyheap", "--version").split()[1]
    (shared,) = prefix.rglob("libtallyheap.so")
    assert os.readlink(shared) == "libtallyheap.so.0"
    assert shared.resolve() == shared.with_name(f"libtallyheap.so.{version}")
    assert shared.with_suffix(".a").is_file()


def test_run_finds_its_hook_and_shares_the_installed_library(prefix, output_of):
    (shared,) = prefix.rglob("libtallyheap.so")
    command = (prefix / "bin" / "tallyheap", "run", sys.executable, "-c", ONE_LIBRARY, shared)
    assert output_of(*command).split() == ["True", str(shared.resolve())]


def test_the_stand_in_gpu_lies_only_where_dry_runs_look(prefix):
    (driver,) = prefix.rglob("libcuda*")
    assert driver.parts[-4:] == ("tallyheap", "lib", "dry_run", "libcuda.so.1")
    names = {"libnvidia-ml.so.1", "libtallyheap_audit.so", "libtallyheap_cudart.so"}
    assert names <= set(os.listdir(driver.parent))


def test_the_manual_page_is_sound_and_has_every_command_and_flag(prefix, output_of):
    program, page = prefix / "bin" / "tallyheap", prefix / "share/man/man1/tallyheap.1"
    assert output_of("sh", "-c", 'groff -man -ww -z "$0" 2>&1', page) == ""
    text = output_of("groff", "-man", "-Tascii", "-P-cbou", "-rLL=200n", page)
    commands = re.findall(r"^  ([a-z]+)  ", output_of(program, "--help"), re.MULTILINE)
    assert "replay" in commands
    for command in commands:
        section = re.search(rf"^   {command}\n(\n| {{4}}.*\n)+", text, re.MULTILINE)[0]
        for flag in re.findall(r"^  (--[a-z-]+)", output_of(program, command, "--help"), re.M):
            assert re.search(rf"^ +{flag}\b", section, re.MULTILINE), f"{command} {flag}"
        assert "Example:" in section
