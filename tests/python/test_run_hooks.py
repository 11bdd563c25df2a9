"""What `tallyheap run` changes inside Python must not show to the program."""

import sys
import textwrap

import pytest


@pytest.fixture(params=[(), ("--record", "job.tally")], ids=["plain", "recorded"])
def run(request, build, succeed):
    def run_code(code):
        command = (build / "bin/tallyheap", "run", *request.param, "--", sys.executable)
        return succeed(*command, "-c", textwrap.dedent(code))

    return run_code


def test_the_abrupt_exit_can_be_sent_to_another_process(run):
    run("""
        import multiprocessing, os, numpy
        child = multiprocessing.get_context("spawn").Process(target=os._exit, args=(3,))
        child.start()
        child.join()
        assert child.exitcode == 3
    """)


def test_the_abrupt_exit_does_not_become_a_method(run):
    finished = run("""
        import os, numpy
        class Worker:
            leave = os._exit
        numpy.empty(3 << 20, numpy.uint8)
        Worker().leave(0)
        raise SystemExit(1)
    """)
    assert "peak requested  3.0" in finished.stderr


@pytest.mark.parametrize(
    "rearrangement",
    [
        "sys.meta_path.insert(1, Delegating())",  # as a .pth file's hook ends up
        "sys.meta_path.insert(0, Delegating())",
        "sys.meta_path[:] = map(Proxy, sys.meta_path)",
    ],
    ids=["behind", "ahead", "proxies"],
)
def test_other_import_hooks_work_beside_ours(run, rearrangement):
    finished = run(f"""
        import sys

        class Delegating:
            def find_spec(self, fullname, path=None, target=None):
                for finder in sys.meta_path:
                    if finder is not self and (spec := finder.find_spec(fullname, path, target)):
                        return spec

        class Proxy:
            def __init__(self, finder):
                self.find_spec = finder.find_spec

        {rearrangement}
        import numpy
        numpy.empty(3 << 20, numpy.uint8)
    """)
    assert "peak requested  3.0" in finished.stderr


def test_our_finders_take_their_arguments_by_name(run):
    run("""
        import sys
        from tallyheap import _memory_kind
        _memory_kind.on_import_of_a_server(print)
        for finder in sys.meta_path:
            assert finder.find_spec(fullname="no_such_module", path=None, target=None) is None
    """)


@pytest.mark.parametrize("name", ["copy", "dataclasses", "fnmatch"])
def test_a_file_named_like_a_standard_module_runs_only_when_the_program_asks(run, tmp_path, name):
    (tmp_path / f"{name}.py").write_text("print('own file')")
    finished = run(f"""
        import sys
        sys.path.insert(0, {str(tmp_path)!r})
        import numpy
        numpy.empty(3 << 20, numpy.uint8)
        print("numpy")
        import {name}
    """)
    assert finished.stdout.splitlines() == ["numpy", "own file"]
    assert "peak requested  3.0" in finished.stderr
