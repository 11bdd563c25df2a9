import json
import os
import pty
import random
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from recordings import AUTOMATIC, Recording, Snapshot, leaky, stack_at, train
from test_replay import PUBLIC_TRACES, needs_public_traces
from trace_files import MIB, lifetimes

with_and_without_marks = pytest.mark.parametrize("builder", [Recording, Snapshot])


def rates(result, key="leaks"):
    return {leak["frames"][0]["line"]: leak["bytes_per_step"] for leak in result[key]}


def random_widths(seed):
    rng = random.Random(seed)
    return lambda step: 4096 * rng.randint(1, 512)


@with_and_without_marks
@pytest.mark.parametrize("steps", [4, 10, 300])
def test_a_leak_is_named_with_its_rate(ask, save, builder, steps):
    result = ask("leaks", save(leaky(builder(), steps, width=random_widths(1))), status=1)
    assert rates(result) == {25: MIB}
    assert result["leaks"][0]["frames"][0] == {
        "file": "/home/me/train.py",
        "line": 25,
        "function": "step",
    }
    assert result["steps_inferred"] == (builder is Snapshot)
    kept = {site["site"]: site["bytes"] for site in result["live_at_exit"]}
    assert kept == {"train.py:30 in step": 16 * MIB, "train.py:10 in step": 8 * MIB}


def test_leaks_from_several_lines_name_their_common_caller(ask, save):
    trace, caller = Recording(), stack_at(60)[1:]
    train(
        trace,
        5,
        lambda step: [trace.alloc(MIB, (("net.py", n, "f"), *stack_at(60))) for n in (1, 2)],
    )
    result = ask("leaks", save(trace), status=1)
    assert "reached through train.py:60 in step" in result["summary"][1]
    assert [tuple(frame.values()) for frame in result["leaks"][0]["frames"][1:]] == list(caller)


def test_a_cycle_of_shapes_is_not_taken_for_the_step(ask, save):
    trace = leaky(Snapshot(), 40, width=lambda step: (1 + step % 5) * MIB)
    assert rates(ask("leaks", save(trace), status=1)) == {25: MIB}


@with_and_without_marks
def test_weights_and_optimizer_state_are_not_leaks(ask, save, builder):
    result = ask("leaks", save(train(builder(), 8)))
    assert (result["leak_verdict"], result["leaks"], result["bounded"]) == ("clean", [], [])


@pytest.mark.parametrize("seed", range(12))
def test_changing_shapes_are_not_leaks(ask, save, seed):
    trace, width = Recording(), random_widths(seed)
    output, workspace = [trace.alloc(1)], [(trace.alloc(1), 1)]

    def keep_the_last_output_and_the_widest_workspace(step):
        size = width(step)
        trace.free(output.pop())
        output.append(trace.alloc(size, stack_at(22)))
        if size > workspace[0][1]:
            trace.free(workspace[0][0])
            workspace[0] = trace.alloc(size, stack_at(23)), size

    train(trace, 4 + 5 * seed, keep_the_last_output_and_the_widest_workspace)
    assert ask("leaks", save(trace))["leaks"] == []


@with_and_without_marks
@pytest.mark.parametrize("limit", [5, 16])
def test_a_bounded_cache_is_not_a_leak(ask, save, builder, limit):
    trace, cache = builder(), []

    def remember(step):
        cache.append(trace.alloc(MIB, stack_at(25)))
        if len(cache) > limit:
            trace.free(cache.pop(0))

    result = ask("leaks", save(train(trace, 20, remember)))
    assert [(site["pattern"], site["until_step"]) for site in result["bounded"]] == [
        ("levelled", limit)
    ]


def test_garbage_that_is_collected_is_told_apart(ask, save):
    trace, garbage = Recording(), []

    def make_a_cycle(step):
        while step % 7 == 0 and garbage:
            trace.free(garbage.pop())
        garbage.append(trace.alloc(MIB, stack_at(25)))

    result = ask("leaks", save(train(trace, 33, make_a_cycle)))
    assert (rates(result, "bounded"), result["bounded"][0]["pattern"]) == ({25: MIB}, "released")


@pytest.mark.parametrize(
    ("leaks_in", "rate"),
    [(lambda step: step % 4 == 0, MIB // 4), (lambda step: step > 30, MIB)],
    ids=["every fourth step", "from late on"],
)
def test_a_leak_need_not_be_in_every_step(ask, save, leaks_in, rate):
    trace = Recording()
    train(trace, 41, lambda step: leaks_in(step) and trace.alloc(MIB, stack_at(25)))
    assert rates(ask("leaks", save(trace), status=1)) == {25: rate}


SHAPES = {
    "in each of three epochs": (35, lambda step: step // 10, 0.1),
    "after a cache has filled": (100, lambda step: min(step, 60) + step // 5, 0.2),
    "after a large warm-up is freed": (40, lambda step: 100 if step < 5 else step, 1),
    "after one cleanup": (100, lambda step: step if step < 35 else step - 35, 1),
    "beneath collected garbage": (120, lambda step: step % 7 * 10 + step // 4, 0.25),
    "a list that each epoch clears": (39, lambda step: step % 20, None),
    "the same over many epochs": (119, lambda step: step % 20, None),
    "garbage that waits longer": (10, lambda step: step if step < 5 else step - 4, None),
    "a cache that fills at a beat": (50, lambda step: min(step // 5, 8), None),
}


@pytest.mark.parametrize(("steps", "blocks_in", "rate"), SHAPES.values(), ids=SHAPES)
def test_a_leak_is_told_from_what_else_its_line_does(ask, save, steps, blocks_in, rate):
    trace, held = Recording(), []

    def hold(step):
        while len(held) < blocks_in(step):
            held.append(trace.alloc(MIB, stack_at(25)))
        while len(held) > blocks_in(step):
            trace.free(held.pop(0))

    result = ask("leaks", save(train(trace, steps, hold)), status=int(bool(rate)))
    assert rates(result) == ({25: pytest.approx(rate * MIB, rel=0.1)} if rate else {})


def test_one_block_that_keeps_growing_is_a_leak(ask, save):
    trace = Recording()
    held = [trace.alloc(1)]

    def concatenate(step):
        held.append(trace.alloc(3000 * step, stack_at(25)))
        trace.free(held.pop(0))

    assert rates(ask("leaks", save(train(trace, 6, concatenate)), status=1)) == {25: 3000}


def test_a_small_leak_shows_beside_a_changing_block_of_the_same_line(ask, save):
    trace, width = Recording(), random_widths(3)
    output = [trace.alloc(1)]

    def keep_both(step):
        trace.free(output.pop())
        output.append(trace.alloc(width(step), stack_at(25)))
        trace.alloc(100, stack_at(25))

    assert rates(ask("leaks", save(train(trace, 20, keep_both)), status=1)) == {25: 100}


def test_a_leak_that_is_freed_at_exit_still_counts(ask, save):
    trace, kept = Recording(), []
    train(trace, 6, lambda step: kept.append(trace.alloc(MIB, stack_at(25))))
    for address in kept:
        trace.free(address)
    assert rates(ask("leaks", save(trace), status=1)) == {25: MIB}


def test_marks_of_the_program_outrank_automatic_ones(ask, save):
    trace = Recording()
    train(trace, 5, lambda step: trace.step(AUTOMATIC))
    assert ask("leaks", save(trace))["steps"] == 5


def test_an_optimizers_annotations_mark_the_steps_of_a_snapshot(ask, save):
    data = leaky(Snapshot(), 3).data()
    for now, entry in enumerate(data["device_traces"][0], start=100):
        entry["time_us"] = now
    ends = [entry["time_us"] for entry in data["device_traces"][0] if entry["size"] == MIB // 4][
        2::3
    ]
    data["external_annotations"] = [
        {"name": f"Optimizer.step#{name}.step", "stage": stage, "time_us": end}
        for end in [1, *ends]
        for name in ("Adam", "SGD")
        for stage in ("START", "END")
    ]
    result = ask("leaks", save(json.dumps(data)), status=1)
    assert (result["steps"], result["steps_inferred"], rates(result)) == (3, False, {25: MIB})


def test_three_unmarked_steps_are_enough_where_many_allocations_agree(ask, save):
    trace = Snapshot()

    def work(step):
        trace.alloc(MIB, stack_at(25))
        for line in range(40, 50):
            trace.free(trace.alloc(512, stack_at(line)))

    assert rates(ask("leaks", save(train(trace, 3, work)), status=1)) == {25: MIB}


def test_the_layers_of_one_pass_do_not_leak(ask, save):
    trace, saved = Snapshot(), []
    for _ in range(24):
        trace.free(trace.alloc(MIB, stack_at(19)))
        saved.append(trace.alloc(MIB, stack_at(20)))
    for address in reversed(saved):
        trace.free(address)
    trace.alloc(4, stack_at(30))
    assert ask("leaks", save(trace))["leaks"] == []


def test_no_steps_are_found_in_random_allocations(ask, save):
    rng = random.Random(0)
    buffers = [(t, t + rng.randint(1, 40), rng.randint(1, 2000)) for t in range(6000)]
    assert ask("leaks", save(lifetimes(*buffers)))["leak_verdict"] == "unknown"


def test_a_c_program_gets_its_source_line_until_it_is_rebuilt(ask, program, tmp_path):
    built, trace = (
        shutil.copy(program.parents[1] / "tests" / "leaky_program", tmp_path),
        tmp_path / "c",
    )
    subprocess.run([built, trace], check=True)
    frame = ask("leaks", trace, status=1)["leaks"][0]["frames"][0]
    source = Path(__file__).with_name("leaky_program.c")
    assert (Path(frame["file"]).name, frame["function"]) == (source.name, "keep_a_block")
    assert source.read_text().splitlines()[frame["line"] - 1].endswith("/* leaks */")
    os.utime(built, (0, time.time() + 60))
    frame = ask("leaks", trace, status=1)["leaks"][0]["frames"][0]
    assert (frame["file"], frame["line"], frame["function"][:2]) == (built, 0, "0x")


@needs_public_traces
def test_only_the_public_demonstration_of_a_leak_leaks(cli):
    paths = (PUBLIC_TRACES / "bench").glob("*.pickle")
    found = {path.stem: json.loads(cli("leaks", path, "--json").stdout)["leaks"] for path in paths}
    [leak] = found.pop("npu-expandable")
    assert (leak["site"], leak["bytes_per_step"]) == (
        "memory_leaks_demo.py:12 in train_one_step",
        40 * MIB,
    )
    assert found and not any(found.values())


def test_lifetimes_leak_by_size(ask, save):
    steps = [
        [(t, t + 2, 1000), (t + 1, t + 3, 5 * MIB), (t + 2, 999, MIB)] for t in range(0, 99, 9)
    ]
    [leak] = ask("leaks", save(lifetimes(*(row for step in steps for row in step))), status=1)[
        "leaks"
    ]
    assert (leak["bytes_per_step"], leak["frames"]) == (MIB, [])


@pytest.mark.parametrize(
    "trace", [leaky(Recording(), 2), leaky(Snapshot(), 2)], ids=["marks", "none"]
)
def test_it_says_when_it_cannot_tell(ask, cli, save, trace):
    assert ask("leaks", save(trace))["leak_verdict"] == "unknown"
    assert "Cannot tell" in cli("leaks", save(trace)).stdout


@pytest.fixture(scope="module")
def ten_million_events(tmp_path_factory):
    trace = Recording()
    for _ in range(2):  # the second chunk has no definitions, so it can be repeated
        for address in [trace.alloc(512 + line, stack_at(100 + line % 50)) for line in range(2500)]:
            trace.free(address)
        trace.flush()
    busy_step = trace.chunks[-1]
    for _ in range(2000):
        trace.chunks.append(busy_step)
        trace.alloc(MIB, stack_at(25))
        trace.step()
    path = tmp_path_factory.mktemp("long") / "long.tally"
    path.write_bytes(trace.content())
    yield path
    path.unlink()


def test_ten_million_events_need_memory_only_for_live_blocks(program, ten_million_events):
    def limit_memory():
        if b"__asan_init" not in program.read_bytes():
            resource.setrlimit(resource.RLIMIT_AS, (48 * MIB, 48 * MIB))

    assert ten_million_events.stat().st_size > 96 * MIB
    command = [program, "leaks", ten_million_events, "--json"]
    done = subprocess.run(command, capture_output=True, preexec_fn=limit_memory)
    assert done.stderr == b""
    result = json.loads(done.stdout)
    assert result["events"] > 10_000_000
    assert rates(result) == {25: MIB}


def test_an_interrupted_export_shows_progress_and_leaves_no_file(
    program, ten_million_events, tmp_path
):
    screen, terminal = pty.openpty()
    command = [program, "export", ten_million_events, tmp_path / "out.json"]
    with subprocess.Popen(command, stderr=terminal) as export:
        os.close(terminal)
        shown = b""
        while b"Writing: " not in shown:
            shown += os.read(screen, 1 << 16)
        assert len(list(tmp_path.iterdir())) == 1
        export.terminate()
    assert export.returncode == -signal.SIGTERM
    assert list(tmp_path.iterdir()) == []
