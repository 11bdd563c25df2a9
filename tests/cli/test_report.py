import csv
import json

import pytest
from recordings import (
    EARLIER,
    OOM,
    PENDING,
    PROCESS,
    REUSABLE,
    TAG,
    Recording,
    Snapshot,
    leaky,
    stack_at,
    train,
)
from test_replay import PUBLIC_TRACES, needs_public_traces
from trace_files import GIB, MIB, block, gap, segment, snapshot


def holders(moment, key="site"):
    return [(row[key], row["bytes"]) for row in moment[f"{key}s"]]


def parts(split):
    return [split[f"{name}_bytes"] for name in ("live", "rounding", "pending", "cached")]


@pytest.mark.parametrize("builder", [Recording, Snapshot])
def test_the_peak_is_charged_to_the_users_lines(ask, save, builder):
    result = ask("report", save(train(builder(GIB), 5)))
    lines = {30: 16 * MIB, 10: 8 * MIB, 20: 4 * MIB, 19: MIB // 4, 21: 4}
    peak = sum(lines.values())
    assert (result["peak_requested_bytes"], result["peak_committed_bytes"]) == (peak, GIB)
    assert holders(result["peak"]) == [(f"train.py:{n} in step", size) for n, size in lines.items()]
    assert result["peak"]["step"] == 2
    assert parts(result["peak"]["split"]) == [peak, 508, 0, GIB - peak - 508]
    assert (
        result["peak"]["sites"][0]["parts"][0]["site"]
        == "torch/nn/modules/linear.py:125 in forward"
    )


NATIVE = (("??", 0, "torch::unwind::unwind()"), ("??", 0, "c10::cuda::Allocator::malloc(int)"))
TORCH = ("/v/site-packages/torch/nn/functional.py", 7, "relu")
SITES = {
    "model.py:3 in f": (*NATIVE, TORCH, ("model.py", 3, "f"), ("main.py", 1, "g")),
    "vllm/worker.py:5 in run": (
        TORCH,
        ("/v/site-packages/vllm/worker.py", 5, "run"),
        ("<frozen runpy>", 1, "_run"),
    ),
    "torch/nn/functional.py:7 in relu": (*NATIVE, TORCH),
    "<stdin>:2 in <module>": (TORCH, ("<stdin>", 2, "<module>")),
    "MmBackward0 (backward pass)": (
        *NATIVE,
        ("??", 0, "at::mm()"),
        ("F.cpp", 0, "torch::autograd::generated::MmBackward0::apply(x)"),
    ),
    "engine.c:40 in grow": (
        ("/l/libtallyheap.so.0", 0, "tally_alloc"),
        ("/s/engine.c", 40, "grow"),
    ),
}


@pytest.mark.parametrize(("label", "stack"), SITES.items(), ids=SITES)
def test_a_site_is_the_most_telling_frame(ask, save, label, stack):
    trace = Snapshot()
    trace.alloc(512, stack)
    assert holders(ask("report", save(trace))["peak"]) == [(label, 512)]


def test_tags_and_pending_blocks_of_a_recording(ask, save):
    trace = Recording(64 * MIB)
    trace.alloc(MIB, flags=EARLIER)
    waiting, done = trace.alloc(1000), trace.alloc(2048)
    trace.free(waiting, PENDING)
    trace.free(done, PENDING)
    trace.add(REUSABLE, 1, done)
    trace.alloc(3 * MIB, tag="weights")
    trace.add(TAG, 1, trace.alloc(2 * MIB, tag="weights"), trace.string("kv"))
    peak = ask("report", save(trace))["peak"]
    assert holders(peak, "tag") == [("weights", 3 * MIB), ("kv", 2 * MIB), (None, MIB)]
    assert parts(peak["split"]) == [6 * MIB, 0, 1024, 58 * MIB - 1024]


def test_a_state_without_history(ask, save):
    data = snapshot(
        [segment(0, [block(1024, 1000), block(512, state="active_pending_free"), gap(4096)])]
    )
    result = ask("report", save(json.dumps(data)))
    assert holders(result["peak"]) == [("train.py:7 in step", 1512)]
    assert parts(result["peak"]["split"]) == [1000, 24, 512, 4096]
    assert "no history" in result["summary"][0]


def failing_job(request, device_free=0, actions=("free_requested", "free_completed")):
    trace = Snapshot(64 * MIB)
    blocks = [trace.alloc(16 * MIB, stack_at(line)) for line in range(1, 5)]
    trace.free(blocks[0], actions)
    trace.free(blocks[2], actions)
    trace.add("oom", request, stack_at(50), device_free=device_free)
    return trace


@pytest.mark.parametrize(
    ("trace", "verdict", "needed"),
    [
        (failing_job(40 * MIB), "full", 72),
        (failing_job(32 * MIB), "fragmented", 64),
        (failing_job(16 * MIB, actions=["free_requested"]), "pending", 48),
        (failing_job(40 * MIB, device_free=GIB), "over_limit", 72),
    ],
)
def test_a_failed_job_gets_a_cause_and_a_capacity(ask, cli, save, trace, verdict, needed):
    result = ask("report", save(trace), status=1)
    oom = result["oom"]
    assert (oom["verdict"].replace(" ", "_"), oom["needed_bytes"]) == (verdict, needed * MIB)
    assert (oom["site"], oom["later_allocations"]) == ("train.py:50 in step", 0)
    assert result["peak_requested_bytes"] == 64 * MIB
    assert result["summary"][0].startswith("Out of memory")
    assert result["summary"][0] in cli("report", save(trace)).stdout
    trace.alloc(trace.history.pop()["size"])
    trace.committed = GIB
    assert (
        ask("replay", save(trace), "--find-capacity")["min_capacity_bytes"]
        == oom["min_capacity_bytes"]
    )


@pytest.mark.parametrize(("early_peak", "lowest"), [(1, 112), (500, 564)])
def test_a_job_that_fails_late_gets_a_capacity(ask, save, early_peak, lowest):
    trace = Recording()
    trace.alloc(64 * MIB)
    trace.free(trace.alloc(early_peak * MIB))
    freed_late = trace.alloc(MIB)
    trace.flush()
    for _ in range(1000):
        trace.free(trace.alloc(512))
    trace.flush()
    trace.chunks += trace.chunks[-1:] * 110
    trace.free(freed_late)
    trace.alloc(16 * MIB)
    trace.add(OOM, 1, 0, 0, 1, 32 * MIB, 80 * MIB, 0, 0, 80 * MIB, 0, 0)
    result = ask("report", save(trace), status=1)
    assert result["events"] > 220_000
    assert lowest * MIB <= result["oom"]["min_capacity_bytes"] <= (lowest + 4) * MIB


def test_a_lack_of_addresses_is_reported_as_such(ask, save):
    trace = Recording(8 * MIB)
    trace.alloc(512)
    trace.add(OOM, 1, trace.stack(stack_at(5)), 0, 6, MIB, 512, 0, 0, 0, 7, 8 * MIB + 1)
    result = ask("report", save(trace), status=1)
    assert result["oom"]["verdict"] == "no_addresses"
    assert "no address space" in result["summary"][0]


def test_a_recording_keeps_the_allocators_own_verdict(ask, save):
    trace = Recording(8 * MIB)
    for _ in range(2):
        trace.add(
            OOM, 1, trace.stack(stack_at(5)), 0, 2, 9 * MIB, 0, 0, 8 * MIB, 8 * MIB, 7, 8 * MIB + 1
        )
    trace.alloc(512)
    oom = ask("report", save(trace), status=1)["oom"]
    assert (oom["limit_bytes"], oom["device_free_bytes"], oom["largest_free_bytes"]) == (
        8 * MIB,
        None,
        7,
    )
    assert (oom["count"], oom["later_allocations"]) == (2, 1)


def with_extra(size):
    trace = Recording()
    trace.alloc(size, stack_at(7, file="/another/checkout/train.py"))
    return train(trace, 4)


@pytest.mark.parametrize(
    ("odd", "reason", "status"),
    [
        (with_extra(9 * MIB), "peak_requested", 0),
        (train(Recording(), 4, width=lambda step: 4096), "peak_requested", 0),
        (train(Recording(80 * GIB), 4), "peak_committed", 0),
        (leaky(Recording(), 4, 512), "leak", 0),
        (failing_job(GIB), "oom", 1),
    ],
)
def test_the_odd_rank_is_pointed_out(ask, cli, save, odd, reason, status):
    paths = [save(odd if rank == 2 else train(Recording(), 4), f"rank{rank}") for rank in range(4)]
    result = ask("report", *paths, status=status)
    assert (result["odd_one"]["file"], result["odd_one"]["reason"]) == (str(paths[2]), reason)
    assert result["peak_requested_bytes"] == max(
        file["peak_requested_bytes"] for file in result["files"]
    )
    assert f"* {paths[2]}\n" in cli("report", *paths).stdout


def test_a_recording_gives_its_rank(ask, cli, save):
    traces = [train(Recording(), 1) for _ in range(2)]
    traces[1].add(PROCESS, 70, 1, 0, 6)
    paths = [save(trace, f"job.{pid}") for pid, trace in enumerate(traces)]
    assert [file["rank"] for file in ask("report", *paths)["files"]] == [None, 5]
    assert "job.1 (rank 5)" in cli("report", *paths).stdout


def test_ranks_that_are_alike_have_no_odd_one(ask, save):
    assert ask("report", save(with_extra(4096), "a"), save(with_extra(512), "b"))["odd_one"] is None


def changes(result):
    return [(site["site"], site["change_bytes"]) for site in result["sites"]]


def test_diff_of_two_runs_across_formats(ask, cli, save):
    before, after = (
        save(train(Snapshot(), 4, width=lambda step: 2 * MIB), "a"),
        save(with_extra(MIB), "b"),
    )
    result = ask("diff", before, after)
    expected = [(20, -4 * MIB), (7, MIB), (19, -MIB // 4)]
    assert changes(result) == [(f"train.py:{line} in step", change) for line, change in expected]
    assert result["change_bytes"] == sum(change for _, change in expected)
    assert "-4.00 MiB" in cli("diff", before, after).stdout


@pytest.mark.parametrize("builder", [Recording, Snapshot])
def test_diff_of_two_steps(ask, cli, save, builder):
    path = save(leaky(builder()), "run@1")
    assert changes(ask("diff", f"{path}@2", f"{path}@7")) == [("train.py:25 in step", 5 * MIB)]
    assert changes(ask("diff", f"{path}@9", f"{path}@end")) == [("train.py:25 in step", MIB)]
    assert changes(ask("diff", path, f"{path}@peak")) == []
    refusal = cli("diff", path, f"{path}@11")
    assert (refusal.returncode, "no step 11" in refusal.stderr) == (2, True)


@pytest.mark.parametrize("command", ["report", "leaks", "diff"])
def test_names_cannot_steer_the_terminal(cli, save, command):
    trace = Recording()
    stack = ((b"/x/\x1b[2J\xff\n.py", 1, "\x9b\rnamé"),)
    path = save(train(trace, 4, lambda step: trace.alloc(GIB, stack, tag="\x1b]0;\a")))
    operands = [f"{path}@1", path] if command == "diff" else [path]
    text = cli(command, *operands).stdout
    assert "\\x1b[2J\ufffd\\x0a.py:1 in \\x9b\\x0dnamé" in text
    assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize("command", ["report", "leaks", "diff", "export"])
def test_usage(cli, command):
    assert cli(command).returncode == 2
    missing = cli(command, *["absent.csv", "absent.csv"][: 1 + (command in ("diff", "export"))])
    assert (missing.returncode, missing.stdout) == (2, "")
    assert "absent.csv: cannot open it" in missing.stderr


@needs_public_traces
def test_public_traces_add_up(ask):
    with (PUBLIC_TRACES / "pytorch-baseline.tsv").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    assert rows
    for row in rows:
        result = ask("report", next(PUBLIC_TRACES.rglob(row["file"].split("/")[-1] + "*")))
        assert result["peak_requested_bytes"] == int(row["peak_requested"])
        assert sum(size for _, size in holders(result["peak"])) == int(row["peak_requested"])
        if split := result["peak"]["split"]:
            assert sum(parts(split)) == split["committed_bytes"]
