"""Kinds, modules and advice, on small traces whose figures can be worked out by hand.

tests/torch_cuda/test_advice.py does the same with real programs.
"""

import pickle

import pytest
from recordings import LIBRARY_FRAME, Recording, Snapshot, stack_at, train
from test_loops import at, evaluate
from test_replay import PUBLIC_TRACES, needs_public_traces
from trace_files import BASE, GIB, MIB, block, gap, lifetimes, segment, snapshot

TORCH = "/v/site-packages/torch/"
MAIN = ("train.py", 9, "<module>")
CALL = (TORCH + "nn/modules/module.py", 1, "_call_impl")
BUILD = ((TORCH + "nn/modules/linear.py", 2, "__init__"), MAIN)
BACKWARD = ((TORCH + "_tensor.py", 3, "backward"), MAIN)
STEP = ((TORCH + "optim/optimizer.py", 4, "wrapper"), MAIN)
LAYERS, WEIGHT, SAVED = 4, MIB, 3 * MIB


def forward(line, *inner, outer=()):
    return (*inner, ("model.py", line, "forward"), *outer, CALL, MAIN)


def job(trace, steps=2, saved=SAVED, weight=WEIGHT, build=BUILD, outer=(), scratch=0, fails=None):
    """Each layer has one weight and saves three blocks. Backward has one temporary at a time."""
    backward = BACKWARD if isinstance(trace, Recording) else ()
    for _ in range(LAYERS):
        trace.alloc(weight, build)
    for step in range(steps):
        layers, gradients = [], []
        trace.free(trace.alloc(512, forward(5)))
        for layer in range(LAYERS):
            if fails == (step, layer):
                trace.add("oom", saved, forward(10), device_free=0)
                return trace
            layers.append([trace.alloc(saved, forward(line, outer=outer)) for line in (10, 11, 12)])
        for blocks in reversed(layers):
            temporary = trace.alloc(saved, backward)
            gradients.append(trace.alloc(weight, backward))
            for address in (temporary, *blocks):
                trace.free(address)
        for _ in range(2 * LAYERS * (step == 0)):
            trace.alloc(weight, STEP)
        trace.free(trace.alloc(scratch or 512, STEP))
        for address in gradients:
            trace.free(address)
        trace.step()
    return trace


def kinds(moment):
    assert sum(row["bytes"] for row in moment["kinds"]) == moment["requested_bytes"]
    return {row["kind"]: row["bytes"] for row in moment["kinds"] if row["bytes"]}


def advice(result):
    return {piece["change"]: piece["bytes"] for piece in result["advice"]}


def said(result):
    return " ".join(result["summary"])


AT_PEAK = {
    "weights": LAYERS * WEIGHT,
    "gradients": WEIGHT,
    "optimizer": 2 * LAYERS * WEIGHT,
    "activations": 3 * LAYERS * SAVED,
    "temporaries": SAVED,
}


@pytest.mark.parametrize("builder", [Recording, Snapshot])
def test_kinds_are_inferred_and_said_to_be(ask, cli, save, builder):
    path = save(job(builder()))
    result = ask("report", path)
    assert kinds(result["peak"]) == AT_PEAK
    assert result["peak"]["kinds_inferred"]
    assert "as inferred from frames and lifetimes: activations 36.00 MiB (69%)" in said(result)
    assert {row["module"]: row["bytes"] for row in result["peak"]["modules"]} == {
        "model.py": AT_PEAK["activations"],
        "torch/nn/modules/linear.py": AT_PEAK["weights"],
        "(no module)": 12 * MIB,
    }
    assert "Live at the peak (inferred), by kind" in cli("report", path).stdout


def test_weights_without_telling_frames_are_known_by_their_gradients(ask, save):
    trace = Snapshot()
    trace.alloc(5 * MIB, (MAIN,))
    result = ask("report", save(job(trace, build=(MAIN,))))
    assert kinds(result["peak"]) == AT_PEAK | {"other": 5 * MIB}


def test_blocks_older_than_the_history_are_known_by_their_sizes(ask, save):
    whole, first_step = job(Snapshot()), job(Snapshot(), steps=1)
    del whole.history[: len(first_step.history)]
    assert kinds(ask("report", save(whole))["peak"]) == AT_PEAK


def test_a_long_recording_is_labelled_and_advised_from_a_part(ask, save):
    trace = job(Recording())
    for _ in range(1000):
        trace.free(trace.alloc(512, forward(5)))
    trace.flush()
    trace.chunks += trace.chunks[-1:] * 260
    result = ask("report", save(trace))
    assert kinds(result["peak"]) == AT_PEAK
    assert "for the part of this long trace" in said(result)


def test_a_trace_that_tells_nothing_is_all_other_and_gets_no_advice(ask, save):
    plain = Snapshot()
    plain.alloc(MIB, (MAIN,))
    for content in (lifetimes((0, 1, MIB)), plain):
        result = ask("report", save(content))
        assert kinds(result["peak"]) == {"other": MIB}
        assert (result["peak"]["modules"], result["advice"]) == ([], [])
    assert "cannot tell weights from activations" in said(result)


def test_a_saving_is_the_fall_of_the_peak(ask, save):
    result = ask("report", save(job(Snapshot())))
    assert advice(result) == {
        "lower_precision": sum(AT_PEAK.values()) // 2,
        # Three of four layers keep one block of their three.
        "checkpointing": 3 * 2 * SAVED,
        "smaller_batch": (AT_PEAK["activations"] + SAVED) // 2,
    }
    assert result["summary"][-3:] == [
        f"{number}. {piece['text']}" for number, piece in enumerate(result["advice"], 1)
    ]
    assert all(piece["inferred"] for piece in result["advice"])


def test_the_peak_may_move_to_another_moment(ask, save):
    result = ask("report", save(job(Snapshot(), scratch=30 * MIB)))
    in_optimizer = (1 + 1 + 2) * LAYERS * WEIGHT + 30 * MIB
    assert advice(result)["smaller_batch"] == sum(AT_PEAK.values()) - in_optimizer


def test_what_cannot_help_is_not_advised(ask, save):
    result = ask("report", save(job(Snapshot(), saved=1536)))
    assert list(advice(result)) == ["lower_precision", "smaller_optimizer"]
    assert advice(result)["smaller_optimizer"] == LAYERS * WEIGHT


@pytest.mark.parametrize(
    ("change", "options"),
    [
        ("checkpointing", {"outer": [(TORCH + "utils/checkpoint.py", 1, "checkpoint")]}),
        ("lower_precision", {"outer": [("??", 0, "at::autocast::WrapFunction_::call()")]}),
        ("lower_precision", {"weight": WEIGHT // 2}),
        (
            "smaller_optimizer",
            {"saved": 1536, "outer": [(TORCH + "distributed/fsdp/api.py", 1, "f")]},
        ),
    ],
)
def test_what_the_job_does_already_is_not_advised(ask, save, change, options):
    given = advice(ask("report", save(job(Snapshot(), **options))))
    assert given and change not in given


@pytest.mark.parametrize(("function", "is_advised"), [("softmax", True), ("log_softmax", False)])
def test_attention_is_a_run_of_equal_blocks_around_a_softmax(ask, save, function, is_advised):
    trace = Snapshot()
    trace.alloc(4 * MIB, forward(1))
    trace.alloc(16 * MIB, forward(2))
    trace.alloc(16 * MIB, forward(3))
    trace.alloc(16 * MIB, forward(4, (TORCH + "nn/functional.py", 1, function)))
    trace.alloc(4 * MIB, forward(5))
    expected = 48 * MIB if is_advised else None
    assert advice(ask("report", save(trace))).get("fused_attention") == expected


@pytest.mark.parametrize(("step", "opening"), [(0, "The first"), (1, "A")])
def test_a_forward_pass_that_fills_the_device(ask, save, step, opening):
    trace = job(Snapshot(), fails=(step, 3))
    data = trace.data()
    data["segments"] = [segment(start - BASE, [block(size)]) for start, size in trace.live.items()]
    result = ask("report", save(pickle.dumps(data)), status=1)
    assert kinds(result["oom"])["activations"] == 9 * SAVED
    assert f"{opening} forward pass filled the device with activations." in result["summary"]
    assert "up to the failure" in result["advice"][0]["text"]


def test_the_failed_request_shrinks_with_the_batch(ask, save):
    result = ask("report", save(job(Snapshot(), fails=(0, 3))), status=1)
    assert advice(result)["smaller_batch"] == 10 * SAVED // 2


def test_private_pools_and_pending_blocks_are_not_called_live(ask, cli, save):
    pooled = segment(GIB, [block(2 * MIB), gap(6 * MIB)]) | {"segment_pool_id": (0, 1)}
    plain = segment(0, [block(4 * MIB), block(MIB, state="active_pending_free")])
    path = save(pickle.dumps(snapshot([plain, pooled])))
    result = ask("report", path)
    expected = {"count": 1, "live_bytes": 2 * MIB, "committed_bytes": 8 * MIB}
    assert result["peak"]["private_pools"] == expected
    assert "6.00 MiB is live, and 1.00 MiB is pending" in said(result)
    assert "holds 8.00 MiB from the driver, of which 2.00 MiB is live" in said(result)
    assert "Live or pending at the peak, by site" in cli("report", path).stdout


def test_pinned_memory_is_shown(ask, save):
    data = train(Snapshot(), 2).data()
    assert ask("report", save(pickle.dumps(data)))["pinned"] is None
    data["host_segments"] = [segment(GIB, [block(4 * MIB)])]
    result = ask("report", save(pickle.dumps(data)))
    assert result["pinned"]["end_bytes"] == 4 * MIB
    assert "pinned host memory" in said(result)


@pytest.mark.parametrize(
    "inner",
    [
        ("C:\\env\\Lib\\site-packages\\torch\\functional.py", 373, "einsum"),
        ("C:\\Python311\\Lib\\contextlib.py", 81, "inner"),
        ("fx_generated__abc.py", 5, "forward"),
        ("/short/c" + "ab2" * 17 + ".py", 40, "call"),
    ],
)
def test_windows_libraries_and_generated_code_are_not_the_users(ask, save, inner):
    trace = Snapshot()
    trace.alloc(MIB, (inner, ("D:\\work\\model.py", 39, "run")))
    assert ask("report", save(trace))["peak"]["sites"][0]["site"] == "model.py:39 in run"


@pytest.mark.parametrize(
    ("origin", "site"),
    [
        (
            '  File "a.py", line 3, in outer\n    f()\n  File "b.py", line 7, in f\n    x + 1\n',
            "b.py:7 in f",
        ),
        ('File "a.py", line x\nFile "', "train.py:9 in <module>"),
        (17, "train.py:9 in <module>"),
    ],
)
def test_compiled_code_is_charged_to_the_line_it_came_from(ask, save, origin, site):
    trace = Snapshot()
    trace.alloc(MIB, (("fx_generated__abc.py", 5, "forward"), MAIN))
    trace.history[0]["frames"][0]["fx_original_trace"] = origin
    assert ask("report", save(trace))["peak"]["sites"][0]["site"] == site


def test_a_peak_that_mostly_has_no_stack_says_how_to_record_it(ask, save):
    trace = Snapshot()
    older = trace.alloc(8 * MIB)
    trace.history.clear()
    trace.alloc(2 * MIB, stack_at(5))
    trace.free(older)
    verdict = said(ask("report", save(trace)))
    assert "8.00 MiB (80%) has no stack: to record the rest, call _record_memory_history" in verdict


@needs_public_traces
def test_public_snapshots(ask):
    top = ask("report", PUBLIC_TRACES / "formats/lm-windows-paths.pickle")["peak"]["sites"][0]
    assert (top["site"], top["bytes"]) == ("model.py:39 in forward", 2_743_599_104)
    steady = ask("report", PUBLIC_TRACES / "bench/lm-train-compiled-steady.pickle")
    assert "(80%) has no stack: to record the rest" in said(steady)
    pools = said(ask("report", PUBLIC_TRACES / "formats/state-rl-vllm-private-pools.pickle"))
    assert "23.18 GiB is live" in pools and "hold 20.84 GiB from the driver" in pools
    # Adam has two blocks of state and one of scratch for each weight.
    adam = kinds(ask("report", PUBLIC_TRACES / "bench/npu-vision-train.pickle")["peak"])
    assert adam["optimizer"] == pytest.approx(3 * adam["gradients"], rel=0.01)
    assert adam["weights"] == pytest.approx(adam["gradients"], rel=0.01)


def test_an_input_is_not_taken_for_a_weight(ask, save):
    """The last temporary of a backward pass has the input's size, and ends after the pass."""
    trace = Snapshot()
    trace.alloc(MIB, BUILD)
    trace.alloc(5 * MIB, (MAIN,))
    output = trace.alloc(5 * MIB, forward(10))
    temporary = trace.alloc(5 * MIB)
    trace.alloc(MIB)
    trace.free(temporary)
    trace.free(output)
    trace.alloc(512, STEP)
    result = ask("report", save(trace))
    assert kinds(result["peak"]) == {
        "weights": MIB,
        "gradients": MIB,
        "activations": 5 * MIB,
        "temporaries": 5 * MIB,
        "other": 5 * MIB,
    }
    assert "Other is what the file does not explain" in said(result)


def test_many_calls_of_a_model_are_not_the_first_forward_pass(ask, save):
    trace = Snapshot(22 * MIB)
    for token in range(10):
        trace.alloc(512, (MAIN,))
        outer = [("generate.py", 1 if token else 2, "run")]
        trace.alloc(2 * MIB, forward(10, outer=outer))
    trace.add("oom", 4 * MIB, forward(12), device_free=0)
    assert "forward pass filled" not in said(ask("report", save(trace), status=1))


@pytest.mark.parametrize(("keeps", "saving"), [(True, 10 * MIB), (False, None)])
def test_outputs_that_pile_up_are_told_from_a_cache(ask, save, keeps, saving):
    trace, earlier = Snapshot(16 * MIB), []
    for _ in range(6):
        trace.alloc(512, (MAIN,))
        for address in earlier[:1] * (not keeps):
            trace.free(address)
        earlier = [trace.alloc(MIB, forward(line)) for line in (10, 11)[: 1 + keeps]]
    trace.add("oom", 16 * MIB, forward(12), device_free=0)
    assert advice(ask("report", save(trace), status=1)).get("drop_outputs") == saving


def test_a_request_without_frames_is_put_down_to_the_backward_pass(ask, save):
    trace = job(Snapshot(), steps=1)
    trace.add("oom", 64 * GIB, device_free=0)
    assert "points to the backward pass" in said(ask("report", save(trace), status=1))


def test_advice_does_not_pass_for_the_cure_of_a_leak(ask, save):
    trace = Recording()
    trace.step = lambda: (trace.alloc(2 * MIB, (MAIN,)), Recording.step(trace))
    result = ask("report", save(job(trace, steps=8)))
    assert result["leaks"] and result["advice"]
    assert "Stop the leak first" in said(result)


def test_advice_that_ends_a_leak_is_not_said_to_make_room_for_it(ask, save):
    trace = train(Snapshot(), 19)
    evaluate(trace)
    trace.alloc(MIB, (at(70),))
    trace.add("oom", MIB, (LIBRARY_FRAME, at(71)), device_free=0)
    result = ask("report", save(trace), status=1)
    assert result["leaks"] and "drop_outputs" in advice(result)
    assert "only make room" not in said(result)
