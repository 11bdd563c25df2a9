"""The structs, prototypes and constants of the bindings, against the C headers."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

NEW_MODULE = '''
from ctypes import Structure, c_int32, c_uint64, c_void_p
from tallyheap._library import declare

class Location(Structure):
    """tally_location."""
    _fields_ = [(name, c_uint64) for name in ("struct_size", "offset", "region", "private_pool")]

declare(tally_pin=[c_void_p, c_void_p, c_int32])
'''


@pytest.fixture
def complaints(checkout, succeed):
    """What the compiler objects to in the package within a folder."""

    def run(folder):
        script = Path(__file__).with_name("c_mirrors.py")
        assertions = succeed(sys.executable, script, PYTHONPATH=folder).stdout
        command = ["c++", "-xc++", "-std=c++17", "-fsyntax-only", f"-I{checkout / 'include'}", "-"]
        compiler = subprocess.run(command, input=assertions, capture_output=True, text=True)
        return compiler.stderr if compiler.returncode else None

    return run


def test_the_bindings_agree_with_the_headers(build, complaints):
    assert complaints(build / "python") is None


def test_the_mistakes_of_a_new_module_are_found(build, complaints, tmp_path):
    shutil.copytree(build / "python/tallyheap", tmp_path / "tallyheap", symlinks=True)
    (tmp_path / "tallyheap/lib").unlink()
    (tmp_path / "tallyheap/lib").symlink_to(build / "lib")
    (tmp_path / "tallyheap/_new.py").write_text(NEW_MODULE)
    found = complaints(tmp_path)
    for mistake in ("size of tally_location", "of tally_location.region", "of tally_pin"):
        assert mistake in found
    assert "tally_location.private_pool" not in found
