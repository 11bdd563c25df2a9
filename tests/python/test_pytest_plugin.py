"""The markers, in a real pytest."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import pytest

MARKED = """
import unittest
import numpy, pytest, tallyheap
from pytest import mark

tallyheap.numpy.install()
kept = []
def block(mib):
    return numpy.empty(mib << 20, "u1")  # helper

@pytest.fixture
def large():
    return [block(50)]

@mark.limit_memory("2 MB")
@mark.limit_leaks
def test_within(large):
    numpy.empty((2 << 20) - 1, "u1")
    cycle = []
    cycle += [cycle, block(1)]

@mark.limit_memory("1.5MiB")
def test_over(large):
    large.clear()
    numpy.empty(2 << 20, "u1")  # over

@mark.limit_memory(limit=1 << 20)
def test_reached():
    block(1)

@mark.limit_leaks
def test_leak():
    kept.append(numpy.empty(3, "u1"))  # leak

@mark.limit_leaks("2 MB")
def test_small_leaks():
    kept.append(block(1))
    kept.append(block(1))

def cached():
    kept.append(block(2))

@mark.limit_leaks("1 MB", filter_fn=lambda s: all(f.function != "cached" for f in s.frames))
@mark.parametrize("also", [0, 1])
def test_filtered(also):
    cached()
    if also:
        kept.append(block(1))

@mark.limit_memory("1 GB")
def test_unseen():
    bytearray(100)

@mark.limit_memory("1 B")
def test_own_failure():
    assert block(1) is None, "its own"

@mark.limit_memory("1 B")
def test_own_skip():
    pytest.skip("its own")

@mark.limit_memory("24 MBytes")
def test_bad_size(): pass

@mark.limit_memory("1 MB", current_thread_only=True)
def test_one_thread(): pass

@mark.limit_memory
def test_no_size(): pass

@mark.limit_memory("1 MB")
class TestClass(unittest.TestCase):
    def test_inherited(self):
        block(2)
    @mark.tallyheap_limit_memory("3 MB")
    def test_closest(self):
        block(2)
"""


@pytest.fixture
def run_pytest(build):
    """Gives each test's outcome and message."""

    def run(source, *flags, launcher=(), **variables):
        Path("test_it.py").write_text(textwrap.dedent(source))
        variables |= {"PYTHONPATH": f"{build}/python", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        command = [sys.executable, "-m", "pytest", "-p", "pytest_tallyheap", "--strict-markers"]
        done = subprocess.run(
            [*launcher, *command, "-Werror", "--junitxml=out.xml", *flags],
            env=os.environ | {name: str(value) for name, value in variables.items()},
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode in (0, 1), done.stdout + done.stderr
        return {
            case.get("name"): f"{case[0].tag}: {case[0].text}" if len(case) else "passed"
            for case in ElementTree.parse("out.xml").iter("testcase")
        }

    return run


def line_of(comment):
    [number] = [n for n, line in enumerate(MARKED.split("\n"), 1) if line.endswith(f"# {comment}")]
    return f"test_it.py:{number} in "


@pytest.mark.parametrize("flags", [(), ("-p", "xdist.plugin", "-n", "2")], ids=["plain", "xdist"])
def test_the_markers(run_pytest, flags, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    outcomes = run_pytest(MARKED, *flags, TMPDIR=scratch)
    failures = {
        "test_over": ["held 2,097,152 bytes on cpu", "under 1,572,864", line_of("over")],
        "test_reached": [line_of("helper")],
        "test_leak": ["3 bytes in 1 block", line_of("leak"), "held by the list `kept`"],
        "test_filtered[1]": ["1,048,576 bytes in 1 block"],
        "test_unseen": ["saw no allocation"],
        "test_own_failure": ["AssertionError: its own"],
        "test_bad_size": ["limit_memory: expected a size", "24 MBytes"],
        "test_one_thread": ["current_thread_only is not supported"],
        "test_no_size": ["missing a required argument: 'limit'"],
        "test_inherited": ["under 1,048,576"],
    }
    for name, phrases in failures.items():
        outcome = outcomes.pop(name)
        assert outcome.startswith("failure") and all(x in outcome for x in phrases), outcome
        assert "pytest_tallyheap" not in outcome and "are hidden" not in outcome
    assert outcomes.pop("test_own_skip").startswith("skipped")
    passing = ("test_within", "test_small_leaks", "test_filtered[0]", "test_closest")
    assert outcomes == dict.fromkeys(passing, "passed")
    assert list(scratch.glob("tallyheap*")) == []


def test_a_run_without_markers_loads_nothing(run_pytest):
    source = """
        import sys
        def test_it():
            assert "pytest_tallyheap" in sys.modules
            assert not {"tallyheap", "torch", "numpy"} & set(sys.modules)
    """
    assert run_pytest(source) == {"test_it": "passed"}


def test_the_plain_names_stay_memrays(run_pytest):
    Path("conftest.py").write_text(
        "def pytest_addoption(pluginmanager): pluginmanager.register(object(), 'memray')\n"
        "def pytest_configure(config): config.addinivalue_line('markers', 'limit_memory')\n"
    )
    outcomes = run_pytest(MARKED.replace("mark.limit_leaks", "mark.tallyheap_limit_leaks"))
    assert outcomes["test_over"] == "passed" and line_of("leak") in outcomes["test_leak"]


def test_under_another_recording_nothing_passes_unchecked(run_pytest, build):
    launcher = (build / "bin" / "tallyheap", "run", "--record", "all.tally", "--")
    outcomes = run_pytest(MARKED, "-k", "within or own_failure", launcher=launcher)
    assert outcomes["test_within"].startswith("skipped")
    assert "not checked: this process is recording already" in outcomes["test_within"]
    assert "AssertionError: its own" in outcomes["test_own_failure"]


def test_pytorch_is_watched_on_every_device_from_its_import(run_pytest, standin_variables):
    source = """
        from pytest import mark
        kept = []

        @mark.limit_memory("1 MB")
        def test_imports():
            import torch
            torch.empty(2 << 20, dtype=torch.uint8)

        @mark.limit_memory("1 MB")
        @mark.limit_leaks
        def test_quiet_device():
            import torch
            for _ in range(100):
                torch.empty(8)
            kept.append(torch.empty(3 << 20, dtype=torch.uint8, device="cuda"))

        @mark.limit_memory("1 MB")
        @mark.limit_leaks
        def test_within():
            import torch, torch_npu
            torch.empty(8, device="cuda")
            assert torch.cuda.get_allocator_backend() == "native"
    """
    Path("torch_npu.py").touch()  # its import is reported too, and tallyheap.torch serves it
    outcomes = run_pytest(source, "-Wdefault", **standin_variables)
    assert "2,097,152 bytes in 1 block(s): test_it.py:8 in" in outcomes["test_imports"]
    for phrase in ("held 3,145,728 bytes on cuda:0", "leaked on cuda:0", "test_it.py:16 in"):
        assert phrase in outcomes["test_quiet_device"]
    assert outcomes["test_within"] == "passed"
