"""`leaks` and `export` on real PyTorch loops."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

LOOPS = Path(__file__).with_name("training_loops.py")
with_and_without_marks = pytest.mark.parametrize("suffix", ["", "-unmarked"])


@pytest.fixture(scope="module")
def traces(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("loops")
    variables = {
        "PYTHONPATH": str(build / "python"),
        "XDG_CACHE_HOME": str(build / "test-cache"),
        "TALLYHEAP_CONF": "",
    }
    subprocess.run([sys.executable, LOOPS], cwd=folder, env=os.environ | variables, check=True)
    return folder


@pytest.fixture
def leaks(build, traces):
    def run(name):
        command = [build / "bin" / "tallyheap", "leaks", traces / f"{name}.tally", "--json"]
        done = subprocess.run(command, capture_output=True, text=True)
        result = json.loads(done.stdout)
        assert done.returncode == bool(result["leaks"])
        assert result["steps_inferred"] == name.endswith("-unmarked")
        return result

    return run


@with_and_without_marks
@pytest.mark.parametrize(
    ("loop", "rate"),
    [
        # The graph keeps the input, the hidden layer, the output, its square and the loss.
        ("list_of_losses", pytest.approx(4 * 32 * (64 + 256 + 8), abs=1100)),
        ("growing_cache", 1 << 20),
        ("growing_tensor", 4000),
        ("reference_cycle", 1 << 18),
    ],
)
def test_a_planted_leak_is_found_at_its_line(leaks, loop, rate, suffix):
    [leak] = leaks(loop + suffix)["leaks"]
    frame = leak["frames"][0]
    assert (frame["file"], frame["function"], leak["bytes_per_step"]) == (str(LOOPS), loop, rate)
    assert LOOPS.read_text().splitlines()[frame["line"] - 1].endswith("# leaks")


@with_and_without_marks
@pytest.mark.parametrize(
    ("loop", "patterns"),
    [("clean", []), ("bounded_cache", ["levelled"]), ("collected_cycle", ["released"])],
)
def test_a_clean_loop_has_no_leak(leaks, loop, patterns, suffix):
    result = leaks(loop + suffix)
    assert result["leak_verdict"] == "clean"
    assert [site["pattern"] for site in result["bounded"]] == patterns


def test_pytorchs_viewer_code_accepts_an_export(build, traces, succeed, python):
    Path("buffers.csv").write_text("id,lower,upper,size\n0,0,2,1000\n1,1,3,4096\n")
    succeed(build / "bin" / "tallyheap", "export", "buffers.csv", "buffers.pickle")
    succeed(build / "bin" / "tallyheap", "export", traces / "growing_cache.tally", "loop.pickle")
    python("""
        import pickle
        from torch.cuda import _memory_viz as viz

        for name in ("buffers", "loop"):
            data = pickle.load(open(f"{name}.pickle", "rb"))
            assert "total_reserved" in viz.segsum(data)
            assert "free completed" in viz.trace(data)
            assert "add_local_files" in viz.trace_plot(data) + viz.segment_plot(data)
            assert bool(viz.memory(data, format_flamegraph=str)) == bool(data["segments"])
        allocations = [e for e in data["device_traces"][0] if e["action"] == "alloc"]
        assert any("growing_cache" in "".join(viz._frames_fmt(e["frames"])) for e in allocations)
    """)
