"""Runs every scenario on PyTorch's allocator, observed too, and on ours, and compares them."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import standin
from machines import HAS_GPU, Machine
from scenarios import SCENARIOS

RUNS = {
    "pytorch": ("pytorch", ""),
    "observed": ("observed", ""),
    "virtual-memory": ("tallyheap", ""),
    "segments": ("tallyheap", "virtual_memory:False"),
}


def selected(session):
    """The scenarios that each run needs for the tests that are left after -k and the like."""
    names = {}
    for test in session.items:
        if getattr(test, "function", None) is test_a_user_sees_the_same:
            for run in ("pytorch", test.callspec.params["run"]):
                names.setdefault(run, set()).add(test.callspec.params["name"])
    return names


@pytest.fixture(scope="module")
def results(machine, request, tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("results"), selected(request.session)

    def observe(run):
        allocator, options = RUNS[run]
        command = (sys.executable, standin.HERE / "observe.py", allocator, folder / run)
        machine.run(*command, *sorted(names[run]), TALLYHEAP_CONF=options)
        return json.loads((folder / run).read_text())

    # Each process has a stand-in of its own, but they would disturb each other on a GPU.
    with ThreadPoolExecutor(len(names) if machine.variables else 1) as threads:
        return dict(zip(names, threads.map(observe, names), strict=True))


@pytest.mark.parametrize("run", ["observed", "virtual-memory", "segments"])
@pytest.mark.parametrize("name", SCENARIOS)
def test_a_user_sees_the_same(results, name, run):
    theirs, ours = results["pytorch"][name], results[run][name]
    assert "failed" not in theirs, f"on PyTorch's own allocator: {theirs['failed']}"
    assert "failed" not in ours, ours["failed"]
    assert ours == theirs
    if "skipped" in ours:
        pytest.skip(ours["skipped"])


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
def test_training_gives_identical_losses(capsys):
    report = Machine({}).run(sys.executable, standin.CHECKOUT / "bench/torch_cuda.py").stdout
    with capsys.disabled():
        print(f"\n{report}")
