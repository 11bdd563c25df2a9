"""torch.profiler's traces. Those of the installed torch are tested in tests/python."""

import json
from pathlib import Path

import pytest
from trace_files import GIB, MIB

FORMATS = Path(__file__).resolve().parents[3] / "shared" / "traces" / "formats"


def memory(time, size, address=None, total=None, reserved=0, device=(1, 0), name="[memory]", tid=1):
    args = {"Device Type": device[0], "Device Id": device[1], "Bytes": size}
    if address is not None:
        args |= {"Addr": address, "Total Allocated": total, "Total Reserved": reserved}
    return {"ph": "i", "name": name, "pid": 9, "tid": tid, "ts": time, "args": args}


def span(name, start, end, category="cpu_op", tid=1, **args):
    times = {"ts": start, "dur": end - start}
    return {"ph": "X", "cat": category, "name": name, "pid": 9, "tid": tid, **times, "args": args}


def profile(*events, **top):
    return json.dumps({"schemaVersion": 1, **top, "traceEvents": events}, indent=1)


def sites_of(report):
    return {site["site"]: site["bytes"] for site in report["peak"]["sites"]}


STEP = [
    span("aten::linear", 10, 20),
    span("aten::empty", 11, 13),
    span("aten::add", 10, 20, tid=2),
    span("aten::gemm_kernel", 10, 20, "kernel"),
    memory(12, 8 * MIB, 0x1000, GIB + 8 * MIB, 2 * GIB),
    memory(30, -2 * MIB, 0x9000, GIB + 6 * MIB, 2 * GIB),
    memory(40, -8 * MIB, 0x1000, GIB - 2 * MIB, 3 * GIB),
]


def test_the_totals_count_what_was_live_before(ask, save):
    report = ask("report", save(profile(*STEP, distributedInfo={"rank": 3})))
    assert (report["format"], report["rank"], report["warnings"]) == ("profiler", 3, [])
    assert report["peak_committed_bytes"] == 3 * GIB
    assert sites_of(report) == {"(no stack recorded)": GIB, "aten::linear": 8 * MIB}
    assert any("1.00 GiB was live before the profile" in line for line in report["summary"])


@pytest.mark.parametrize(
    "content",
    [
        profile(*reversed(STEP)),
        json.dumps(STEP),
        json.dumps(json.loads(profile(*STEP), parse_int=float)),
        json.dumps({"traceEvents": STEP}, separators=(",", ":")),
        profile(*STEP, span("aten::mm", 1, 2, rate=float("inf"))),
        profile(span("QUOTE", 1, 2, "python_function"), *STEP).replace("QUOTE", '{"a": "b}x"'),
        profile(*STEP, traceName="C:\\Users\\me").replace("\\\\", "\\"),
        profile(*STEP, host_name="HOST").replace("HOST", "é").encode("cp1252"),
    ],
    ids=[
        "reversed",
        "bare list",
        "floats",
        "minified",
        "inf",
        "quotes",
        "backslashes",
        "code page",
    ],
)
def test_what_the_profiler_gets_wrong_changes_no_size(ask, save, content):
    assert ask("report", save(content))["peak_requested_bytes"] == GIB + 8 * MIB


def test_memory_that_moves_without_events_follows_the_totals(ask, save):
    events = [memory(1, MIB, 1, MIB), memory(2, MIB, 2, 50 * MIB), memory(3, MIB, 3, 13 * MIB)]
    path = save(profile(*events))
    report = ask("report", path)
    assert report["peak_requested_bytes"] == 50 * MIB
    assert any("rose by 48.00 MiB" in line for line in report["summary"])
    assert ask("diff", path, f"{path}@end")["b"]["requested_bytes"] == 13 * MIB


def test_an_old_trace_shows_a_rise_over_its_start(ask, cli, save):
    stack = {"Call stack": "/env/site-packages/torch/x.py(5): f;C:\\me\\train.py(7): step"}
    sizes = [4 * MIB, 4 * MIB, -MIB, -4 * MIB, 2 * MIB]
    events = [memory(10 + i, size) for i, size in enumerate(sizes)]
    content = profile(span("aten::mm", 9, 20, "Operator", tid="1", **stack), *events)
    path = save(content.replace("\\\\", "\\"))
    report = ask("report", path)
    assert sites_of(report) == {"train.py:7 in step": 8 * MIB, "(no stack recorded)": MIB}
    assert any("a rise of 8.00 MiB over the start" in line for line in report["summary"])
    assert "a rise of 8.00 MiB" in cli("replay", path).stderr


def test_a_call_gives_its_caller_the_true_line(ask, save):
    def trace(**call):
        return profile(
            span("train.py(3): step", 0, 50, "python_function"),
            span("<built-in function linear>", 9, 21, "python_function", **call),
            *STEP,
        )

    assert "train.py:8 in step" in sites_of(ask("report", save(trace(CallFrom="train.py:8"))))
    report = ask("report", save(trace()))
    assert "train.py:3 in step" in sites_of(report)
    assert "Its lines of code are those where each function starts." in report["summary"]


@pytest.mark.parametrize("name", ["ProfilerStep#{}", "Optimizer.step#SGD.step"])
def test_annotations_end_steps(ask, save, name):
    events = []
    for step in range(1, 9):
        events += [
            span(name.format(step), 10 * step + 2, 10 * step + 9, "user_annotation"),
            span(name.format(step), 10 * step + 3, 10 * step + 5, "gpu_user_annotation", tid=7),
            # Growth inside an optimizer's step would be taken for its state.
            memory(10 * step + 1, MIB, step, step * MIB),
        ]
    leaks = ask("leaks", save(profile(*events)), status=1)
    assert (leaks["steps"], leaks["steps_inferred"]) == (8, False)
    assert leaks["leaks"][0]["bytes_per_step"] == MIB


def test_a_failed_device_comes_first_and_the_cpu_last(ask, save):
    events = [memory(i, 64, i, 64 * i, device=(0, -1)) for i in range(1, 9)] + STEP
    assert ask("report", save(profile(*events)))["description"].endswith("cuda:0")
    assert ask("report", save(profile(*events)), "--device", "cpu")["peak_requested_bytes"] == 512
    failure = memory(50, 9 * GIB, 0, GIB, GIB, device=(1, 1), name="[OutOfMemory]")
    path = save(profile(*events, failure))
    report = ask("report", path, status=1)
    assert (report["device"], report["devices"]) == (1, 3)
    assert (report["oom"]["request_bytes"], report["oom"]["allocated_bytes"]) == (9 * GIB, GIB)
    assert "cuda:1 ran out of memory" in ask("report", path, "--device", 0)["warnings"][0]


@pytest.mark.parametrize(("capacity", "verdict"), [(8 * GIB, "full"), (80 * GIB, None)])
def test_the_size_of_the_card_can_explain_a_failure(ask, save, capacity, verdict):
    failure = memory(50, 7 * GIB + 4 * MIB, 0, GIB - 2 * MIB, GIB, name="[OutOfMemory]")
    content = profile(*STEP, failure, deviceProperties=[{"id": 0, "totalGlobalMem": capacity}])
    assert ask("report", save(content), status=1)["oom"]["verdict"] == verdict


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (profile(span("aten::mm", 1, 2)), "without memory events; profile with profile_memory"),
        (json.dumps([span("MatMul", 1, 2)]), "a Chrome trace without"),
        (profile(*STEP)[:-40], "cut off at traceEvents[6]"),
        (profile(memory(1, "many")), "traceEvents[0]: a memory event needs numbers"),
        (profile(memory(1, 2**60)), "at most 1 PiB"),
        (profile(memory(1, float("nan"))), "a memory event is not valid JSON"),
        ('{"traceEvents": 3}', "'traceEvents' is not a list"),
    ],
    ids=["no memory", "another tool's", "cut", "text", "vast", "nan", "no list"],
)
def test_a_refusal_names_its_cause(replay, content, words):
    assert words in replay.refusal(content)


@pytest.mark.parametrize(
    ("name", "peak"),
    [
        ("profiler-resnet-cpu.json.gz", 117349888),
        ("profiler-resnet50-cuda.json.gz", 2791636480),
        ("npu-memory_record.csv.gz", 10782243840),
        ("npu-operator_memory.csv.gz", 10782243840),
    ],
)
def test_public_profiles_give_their_peak_and_no_leak(ask, name, peak):
    if not (FORMATS / name).exists():
        pytest.skip(f"{FORMATS} is absent")
    report = ask("report", FORMATS / name)
    assert (report["peak_requested_bytes"], report["leaks"], report["warnings"]) == (peak, [], [])


def test_what_another_thread_frees_on_the_cpu_is_no_leak(ask, save):
    """PyTorch's total keeps counting it, but its address comes back."""
    events = []
    for step in range(1, 9):
        events.append(span(f"ProfilerStep#{step}", 10 * step, 10 * step + 9, "user_annotation"))
        address = 0x1000000 * (step if step > 3 else 1)
        events.append(memory(10 * step + 1, MIB, address, step * MIB, device=(0, -1)))
    report = ask("report", save(profile(*events)))
    assert (report["leak_verdict"], report["peak_requested_bytes"]) == ("unknown", 6 * MIB)
    assert any("thread that was not profiled" in line for line in report["summary"])


def test_an_annotation_may_be_named_like_a_memory_event(ask, save):
    content = profile(span("[memory]", 1, 2, "user_annotation"), *STEP)
    assert ask("report", save(content))["peak_requested_bytes"] == GIB + 8 * MIB


@pytest.mark.parametrize("name", ["ProfilerStep#1", "my_region", "Optimizer.step#SGD.step"])
def test_an_annotation_outlives_the_call_that_opened_it(ask, save, name):
    def python(name, start, end, line):
        return span(name, start, end, "python_function", CallFrom=f"train.py:{line}")

    content = profile(
        python("train.py(3): step", 0, 90, 20),
        python("torch/autograd/profiler.py(900): __enter__", 1, 5, 4),
        span(name, 3, 60, "user_annotation"),
        python("<built-in function linear>", 9, 21, 8),
        memory(12, 8 * MIB, 0x1000, 8 * MIB),
        python("torch/autograd/profiler.py(950): __exit__", 55, 65, 4),
        python("<built-in function ones>", 70, 80, 11),
        memory(75, MIB, 0x2000, 9 * MIB),
    )
    report = ask("report", save(content))
    assert sites_of(report) == {"train.py:8 in step": 8 * MIB, "train.py:11 in step": MIB}
    optimizer = sum(k["bytes"] for k in report["peak"]["kinds"] if k["kind"] == "optimizer")
    assert optimizer == (8 * MIB if name.startswith("Optimizer") else 0)


@pytest.mark.parametrize("has_state", [True, False], ids=["adam", "sgd"])
def test_without_stacks_what_backward_frees_is_an_activation_in_every_step(ask, save, has_state):
    events, total = [], 0

    def change(time, size, address):
        nonlocal total
        total += size
        events.append(memory(time, size, address, total))

    for step in range(1, 4):
        at = 100 * step
        events += [
            span("aten::linear", at + 10, at + 20),
            span("autograd::engine::evaluate_function: MmBackward0", at + 30, at + 50),
            span("MmBackward0", at + 31, at + 40),
            span("Optimizer.step#SGD.step", at + 60, at + 70, "user_annotation"),
        ]
        change(at + 1, 8, 1)  # a Python number becomes a tensor outside any operator
        change(at + 2, -8, 1)
        change(at + 12, step * 8 * MIB, 2)
        change(at + 32, MIB, 3)
        change(at + 33, -MIB, 3)
        change(at + 45, -step * 8 * MIB, 2)
        if has_state:
            change(at + 62, 512, 4)
            change(at + 63, -512, 4)
    kinds = ask("report", save(profile(*events)))["peak"]["kinds"]
    found = {kind["kind"]: kind["bytes"] for kind in kinds if kind["bytes"]}
    assert found == {"activations": 24 * MIB, "temporaries": MIB}


def test_on_the_cpu_an_earlier_profiles_total_is_not_called_live(ask, save):
    """PyTorch's total misses what is freed while no profiler runs."""
    summary = ask("report", save(profile(memory(1, MIB, 1, 11 * MIB, device=(0, -1)))))["summary"]
    assert any("10.00 MiB" in line and "may have been freed" in line for line in summary)
    assert not any("was live before" in line for line in summary)


def test_a_loaders_shared_batches_count_beside_the_totals(ask, save):
    """ATen's MapAllocator reports them with a total of 0, and their own size as reserved."""

    def cpu(time, size, address, total=0, reserved=0):
        return memory(time, size, address, total, reserved, device=(0, -1))

    content = profile(
        cpu(1, 3 * MIB, 10, reserved=3 * MIB),
        cpu(2, -3 * MIB, 11),  # from before the profile
        cpu(3, 8 * MIB, 1, 8 * MIB),
        cpu(4, 3 * MIB, 11, reserved=3 * MIB),
        cpu(5, -3 * MIB, 10),
        cpu(6, MIB, 2, 9 * MIB),
        cpu(7, -MIB, 2, 8 * MIB),
        cpu(8, -8 * MIB, 1),
    )
    path = save(content)
    report = ask("report", path)
    assert (report["peak_requested_bytes"], report["peak_committed_bytes"]) == (14 * MIB, None)
    assert report["warnings"] == []
    assert ask("diff", path, f"{path}@end")["b"]["requested_bytes"] == 3 * MIB
