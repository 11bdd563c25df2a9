"""A log with an out-of-memory message. The wordings follow the sources named in oom_message.c."""

import gzip
import json
import textwrap

import pytest
from trace_files import GIB, MIB


def gib(amount):
    return int(amount * GIB)


def old(request, total, allocated, free, reserved, allowed="", gpu=0):
    return (
        f"CUDA out of memory. Tried to allocate {request} (GPU {gpu}; {total} total capacity; "
        f"{allocated} already allocated; {free} free; {allowed}{reserved} reserved in total by "
        "PyTorch) If reserved memory is >> allocated memory try setting max_split_size_mb"
    )


def new(request, total, free, allocated, cached, between="", pools="", gpu=0):
    return (
        f"CUDA out of memory. Tried to allocate {request}. GPU {gpu} has a total capacity of "
        f"{total} of which {free} is free. {between}Of the allocated memory {allocated} is "
        f"allocated by PyTorch, {pools}and {cached} is reserved by PyTorch but unallocated."
    )


def own(size):
    return f"Including non-PyTorch memory, this process has {size} memory in use. "


def process(size, pid=4242):
    return f"Process {pid} has {size} memory in use. "


OLD = old("2.00 GiB", "24.00 GiB", "22.25 GiB", "512.00 MiB", "22.50 GiB", gpu=3)
NEW = new("2.00 GiB", "24.00 GiB", "512.00 MiB", "22.25 GiB", "256.00 MiB", own("23.25 GiB"), gpu=3)
FIGURES = {
    "request_bytes": 2 * GIB,
    "device_total_bytes": 24 * GIB,
    "device_free_bytes": 512 * MIB,
    "allocated_bytes": gib(22.25),
    "cached_bytes": 256 * MIB,
    "device": 3,
    "cause": "this_job",
    "count": 1,
}
OURS = (
    "out of memory on cuda:3 (full): live blocks and this request exceed the device. Request "
    "2.00 GiB, allocated 22.25 GiB, pending 0 B, cached 256.00 MiB, largest free range 2.00 MiB, "
    "device free 512.00 MiB, device total 24.00 GiB"
)
WORDINGS = {
    "1.0": OLD.split("22.50")[0] + "256.00 MiB cached)",
    "1.4": OLD.split(" If")[0],
    "1.10": OLD,
    "2.1": NEW.replace("capacity", "capacty"),
    "2.2": NEW,
    "without NVML": NEW.replace(own("23.25 GiB"), ""),
    "size unknown to NVML": NEW.replace("23.25 GiB", "17179869184.00 GiB"),
    "hip": NEW.replace("CUDA", "HIP"),
    "xpu": NEW.replace("CUDA", "XPU").replace(own("23.25 GiB"), ""),
    "npu": OLD.replace("CUDA", "NPU")
    .replace("GPU", "NPU")
    .replace("allocated;", "allocated; 22.25 GiB current active;"),
    "without its start": OLD.removeprefix("CUDA out of memory. "),
    "tallyheap": OURS,
    "tallyheap in PyTorch": NEW.split("Including")[0] + "tallyheap: " + OURS,
}


@pytest.fixture
def answer(ask, save):
    return lambda content, *more: ask("report", save(content, "job.log"), *more, status=1)


def figures_of(report, keys=FIGURES):
    assert len(report["messages"]) == 1
    return {key: report["oom"][key] for key in keys}


@pytest.mark.parametrize("message", WORDINGS.values(), ids=WORDINGS)
def test_every_wording_gives_the_same_figures(answer, message):
    assert figures_of(answer(f"RuntimeError: {message}\n")) == FIGURES


def wrapped(text, width):
    return [text[at : at + width] for at in range(0, len(text), width)]


def notebook(error):
    traceback = ["\x1b[0;31mOutOfMemoryError\x1b[0m: " + error.split(": ", 1)[1]]
    outputs = [{"evalue": error.split(": ", 1)[1], "traceback": traceback}]
    return json.dumps({"cells": [{"cell_type": "code", "outputs": outputs}]}, indent=1)


FORMS = {
    "traceback": lambda e: f'Traceback (most recent call last):\n  File "a.py", line 1\n{e}\n',
    "words wrapped": lambda e: textwrap.fill(e, 60),
    "quoted": lambda e: textwrap.indent(textwrap.fill(e, 50), "> "),
    "box": lambda e: "\n".join(f"│ {line:70} │" for line in textwrap.wrap(e, 70)),
    "times": lambda e: "\r\n".join(
        f"2026-05-01T10:00:{9 + i:02}.5Z ERROR [core.py:400] {line}"
        for i, line in enumerate(textwrap.wrap(e, 64))
    ),
    "colours": lambda e: "\x1b[1;31m" + e.replace(" GiB", "\x1b[0m\x1b[1;36m GiB"),
    "progress bar": lambda e: "\r 3%|█▏ | 3/100 [00:01<00:32]" * 2000 + e,
    "notebook": notebook,
    "json lines": lambda e: "\n".join(json.dumps({"log": line + "\n"}) for line in ("go", e)),
    "dicts": lambda e: "{'loss': 2.5, 'epoch': 0.1}\n" + e,
    "page": lambda e: f"<html><pre>{e}</pre></html>",
    "highlighted page": lambda e: "<pre>" + e.replace("2.", '<span class="m">2</span>.'),
    "no-break spaces": lambda e: e.replace(" ", "\xa0"),
    "powershell": lambda e: "\r\n".join(wrapped(e, 119)).encode("utf-16"),
    "code page": lambda e: f"C:\\Users\\José\n{e}".encode("cp1252"),
    "gzip": lambda e: gzip.compress(e.encode()),
    "printed again": lambda e: f"{e}\nDuring handling\n{e}\n  traceback : {e[:90]}",
    "after an echo": lambda e: f"RuntimeError: CUDA error: out of memory\n{e}",
    "half a character": lambda e: e.encode() + "█".encode()[:2],
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("message", [OLD, NEW], ids=["old", "new"])
def test_every_form_gives_the_same_figures(answer, form, message):
    assert figures_of(answer(form("torch.OutOfMemoryError: " + message))) == FIGURES


@pytest.mark.parametrize("prefix", ["", "[rank2]: ", "[default2]:", " 2: "])
def test_lines_may_wrap_anywhere(answer, prefix):
    for width in range(36, 60, 3):
        lines = wrapped("torch.OutOfMemoryError: " + NEW, width)
        report = answer("\n".join(prefix + line for line in lines))
        assert figures_of(report) == FIGURES, width
        assert report["oom"]["rank"] == (2 if prefix else None)


@pytest.mark.parametrize("before", [4 * MIB - 16384 - 9, 4 * MIB - 60, 9 * MIB])
def test_a_long_log_is_read_to_its_end(answer, before):
    text = ("step 1: loss 2.3\n" * (before // 17 + 1))[: before - 1] + "\n"
    report = answer(text + NEW + "\n" + "exiting\n" * 9000)
    assert figures_of(report) == FIGURES
    assert report["oom"]["location"] == f"line {text.count(chr(10)) + 1}"


FULL = ("1.00 GiB", "24.00 GiB", "100.00 MiB")
POOLS = "with 8.00 GiB allocated in private pools (e.g., CUDA Graphs), "
ASYNC = (
    "Allocation on device 0 would exceed allowed memory. (out of memory)\n"
    "Currently allocated     : 1.00 GiB\nRequested               : 50.00 MiB\n"
    "Device limit            : 16.00 GiB\nFree (according to CUDA): 0 bytes\n"
    "PyTorch limit (set by user-supplied memory fraction)\n"
    "                        : 17179869184.00 GiB"
)
CAUSES = {
    "a full card always has some cache": (
        new("20.00 MiB", "24.00 GiB", "8.00 MiB", "23.00 GiB", "300.00 MiB"),
        ("this_job", "its tensors held 23.00 GiB (96% of 24.00 GiB)"),
    ),
    "a small card's context": (
        old("200.00 MiB", "4.00 GiB", "2.50 GiB", "100.00 MiB", "2.60 GiB"),
        ("this_job", "its tensors held"),
    ),
    "a desktop beside a job that fills the card": (
        old("20.00 MiB", "24.00 GiB", "21.50 GiB", "5.00 MiB", "21.50 GiB"),
        ("this_job", "Besides, 2.50 GiB (10% of 24.00 GiB) went to other processes, or this one"),
    ),
    "the driver keeps the last few MiB": (
        old("32.00 MiB", "8.00 GiB", "7.25 GiB", "40.00 MiB", "7.30 GiB"),
        ("this_job", "its tensors held 7.25 GiB"),
    ),
    "too much even with the others gone": (
        new("20.00 GiB", "24.00 GiB", "1.00 GiB", "8.00 GiB", "0 bytes", own("8.50 GiB")),
        ("this_job", "14.50 GiB (60% of 24.00 GiB) went to other processes"),
    ),
    "more than the card, on Windows": (
        old("1.00 GiB", "8.00 GiB", "17.00 GiB", "0 bytes", "19.00 GiB"),
        ("this_job", "its tensors held 17.00 GiB"),
    ),
    "one request": (
        new("90.00 GiB", "24.00 GiB", "23.00 GiB", "512 bytes", "2.00 MiB"),
        ("this_job", "the request alone"),
    ),
    "an exbibyte": (
        "CUDA out of memory. Tried to allocate more than 1EB memory.",
        ("this_job", "the request alone"),
    ),
    "cache": (
        new(*FULL, "15.00 GiB", "8.25 GiB", own("23.80 GiB")),
        ("cache", "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"),
    ),
    "cache on an NPU": (
        old("1.00 GiB", "60.00 GiB", "40.00 GiB", "9.00 MiB", "59.00 GiB").replace("GPU", "NPU"),
        ("cache", "PYTORCH_NPU_ALLOC_CONF"),
    ),
    "private pools": (
        new(*FULL, "23.25 GiB", "10.00 MiB", own("23.80 GiB"), POOLS),
        ("private_pool", "8.00 GiB (33% of 24.00 GiB) idle"),
    ),
    "another process": (
        new(*FULL, "5.00 GiB", "10.00 MiB", process("18.00 GiB") + own("5.50 GiB")),
        ("other_process", "other processes held 18.40 GiB"),
    ),
    "another container": (
        new(*FULL, "5.00 GiB", "10.00 MiB", own("5.50 GiB")),
        ("other_process", "other processes held 18.40 GiB"),
    ),
    "itself, in a container": (
        new(*FULL, "23.25 GiB", "10.00 MiB", process("23.80 GiB")),
        ("this_job", "inferred to be the one with 23.80 GiB"),
    ),
    "itself and another, in a container": (
        new(*FULL, "5.00 GiB", "10.00 MiB", process("18.00 GiB") + process("5.50 GiB", 7)),
        ("other_process", "inferred to be the one with 5.50 GiB"),
    ),
    "another framework": (
        new(*FULL, "5.00 GiB", "10.00 MiB", own("23.80 GiB")),
        ("non_pytorch", "18.79 GiB"),
    ),
    "an old message names no process": (
        old("20.00 MiB", "11.00 GiB", "1.00 GiB", "8.00 MiB", "1.00 GiB"),
        ("outside", "cannot tell which"),
    ),
    "cudaMallocAsync": (
        ASYNC,
        ("unknown", "15.00 GiB (94% of 16.00 GiB) was the allocator's cache,"),
    ),
    "a fraction": (
        old("1.00 GiB", "24.00 GiB", "11.50 GiB", "11.00 GiB", "11.75 GiB", "12.00 GiB allowed; "),
        ("limit", "it may use 12.00 GiB"),
    ),
    "cache within a fraction": (
        new("1.00 GiB", "24.00 GiB", "11.00 GiB", "7.00 GiB", "4.50 GiB", "12.00 GiB allowed; "),
        ("cache", "4.50 GiB"),
    ),
    "rejected beforehand": (
        "CUDA out of memory. Allocation was preemptively rejected because it would exceed "
        "per_process_memory_fraction limit. Requested size: 2.00 GiB",
        ("limit", "memory fraction"),
    ),
    "a process that NVML sees as empty": (
        new(*FULL, "5.00 GiB", "10.00 MiB", own("0 bytes")),
        ("outside", "cannot tell which"),
    ),
    "larger than an expandable segment": (
        new("2.00 GiB", "24.00 GiB", "20.00 GiB", "3.00 GiB", "0 bytes")
        + " This allocation exceeds the expandable-segment reserve of 1.00 GiB for this stream",
        ("limit", "expandable_segments_reserve"),
    ),
    "mps": (
        "MPS backend out of memory (MPS allocated: 14.00 GB, other allocations: 4.00 GB, max "
        "allowed: 18.50 GB). Tried to allocate 1.00 GB on private pool.",
        ("limit", "PYTORCH_MPS_HIGH_WATERMARK_RATIO"),
    ),
    "mps, where little is the allocator's": (
        "MPS backend out of memory (MPS allocated: 1.00 GB, other allocations: 17.00 GB, max "
        "allowed: 18.50 GB). Tried to allocate 1.00 GB on private pool.",
        ("limit", "17.00 GiB went to this process, outside its allocator"),
    ),
    "more tensors than the card holds": (
        new("1.00 GiB", "8.00 GiB", "0 bytes", "13.00 GiB", "100.00 MiB"),
        ("this_job", "the driver was already using the host's memory"),
    ),
    "before PyTorch 1.0, and pinned memory since": (
        "RuntimeError: cuda runtime error (2) : out of memory at THCCachingHostAllocator.cpp:1",
        ("unknown", "has no figures"),
    ),
    "triton": ("RuntimeError: Triton Error [CUDA]: out of memory", ("unknown", "has no figures")),
    "nccl": ("n:7:7 [0] NCCL WARN Cuda failure 2 'out of memory'", ("unknown", "has no figures")),
    "enough is free": (
        old("2.00 GiB", "6.00 GiB", "700.00 MiB", "3.00 GiB", "1.25 GiB"),
        ("unknown", "3.00 GiB free, which is enough"),
    ),
    "cut short": (
        "CUDA out of memory. Tried to allocate 20.00 MiB. GPU \0",
        ("unknown", "lacks some figures"),
    ),
    "no figures": ("RuntimeError: CUDA error: out of memory", ("unknown", "has no figures")),
    "a library's handle": (
        "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        ("unknown", "has no figures"),
    ),
    "the host": (
        "DefaultCPUAllocator: can't allocate memory: you tried to allocate 4096000 bytes.",
        ("unknown", "the host's memory"),
    ),
    "our own verdict": (OURS.replace("(full)", "(fragmented)"), ("cache", "in pieces")),
}


@pytest.mark.parametrize(("message", "expected"), CAUSES.values(), ids=CAUSES)
def test_the_cause_and_what_to_record_next(answer, message, expected):
    report = answer(message)
    verdict = " ".join(report["summary"])
    assert report["oom"]["cause"] == expected[0]
    assert expected[1] in verdict
    assert "Next, record" in verdict


def test_the_advised_recording_keeps_the_allocator_that_failed(answer):
    assert "'tallyheap run --observe --record " in " ".join(answer(NEW)["summary"])
    assert "'tallyheap run --record " in " ".join(answer(OURS)["summary"])


def test_the_text_splits_the_device(cli, save):
    done = cli("report", save(CAUSES["another process"][0]))
    assert done.returncode == 1
    assert "18.40 GiB   76.7%  other processes" in done.stdout
    assert "5.00 GiB   20.8%  this job's tensors" in done.stdout


def test_the_first_rank_to_fail_leads_and_interleaved_lines_stay_apart(answer, cli, save):
    cache = CAUSES["cache"][0]
    lines = zip(textwrap.wrap(NEW, 90), textwrap.wrap(cache, 90), strict=True)
    log = "".join(f"[rank3]: {a}\n[rank0]: {b}\n" for a, b in lines)
    found = [(m["rank"], m["cause"]) for m in answer(log)["messages"]]
    assert found == [(3, "this_job"), (0, "cache")]
    assert answer(log, "--device", "cuda:0")["oom"]["rank"] == 0
    assert "for different causes" in cli("report", save(log)).stdout
    assert "no out-of-memory message on device 5" in cli("report", save(log), "--device", 5).stderr


def test_a_failure_that_was_caught_gives_way_to_the_last(answer):
    report = answer(NEW.replace("allocate 2.00", "allocate 4.00") + NEW)
    assert figures_of(report) == {**FIGURES, "count": 2}


def test_each_rank_may_have_a_log_of_its_own(ask, save):
    logs = [save(text, f"{i}.log") for i, text in enumerate(["NCCL timeout\n", NEW, "", OLD])]
    files = [message["file"] for message in ask("report", *logs, status=1)["messages"]]
    assert files == [str(logs[1]), str(logs[3])]


@pytest.mark.parametrize(
    "text",
    [
        'if "CUDA out of memory" in str(error):\n',
        "hint: lower the batch if you get CUDA out of memory errors\n",
        'assert "CUDA error: out of memory" not in log\n',
        "Tried to allocate 3 GiB of scratch space\n",
    ],
)
def test_a_mention_is_no_message(cli, save, text):
    assert cli("report", save(text)).returncode == 2


@pytest.mark.parametrize("command", ["leaks LOG", "replay LOG", "diff LOG LOG", "export LOG a.csv"])
def test_other_commands_say_why_a_message_is_not_enough(cli, save, command, tmp_path):
    done = cli(*command.replace("LOG", str(save(NEW))).split(), cwd=tmp_path)
    assert done.returncode == 2
    assert "no history; 'tallyheap report'" in done.stderr


@pytest.mark.parametrize(
    ("lead", "rank"),
    [
        ("[1,5]<stderr>:", 5),
        ("(VllmWorker rank=7 pid=240) ", 7),
        ("[Rank 4] ", 4),
        ("worker (rank: 6) failed: ", 6),
        ("input [1, 3, 224, 224] failed: ", None),
        ("mask [1, 512] failed: ", None),
        ("LoraConfig(rank=16, alpha=32) failed: ", None),
        ("trial with lr=0.1 rank=64 failed: ", None),
    ],
)
def test_only_a_launchers_label_is_a_rank(answer, lead, rank):
    assert answer(lead + NEW)["oom"]["rank"] == rank


@pytest.mark.parametrize(
    "prompt", ["(dpo) me$ python a.py", "(lp) me$ ", "GGUF loaded", "}quit", "]quit"]
)
def test_a_log_may_start_like_a_binary_file(answer, prompt):
    assert figures_of(answer(f"{prompt}\n{NEW}")) == FIGURES


def test_expandable_segments_are_not_offered_to_a_release_without_them(answer):
    verdict = answer(old("1.00 GiB", "24.00 GiB", "15.00 GiB", "9.00 MiB", "23.25 GiB"))["summary"]
    assert "max_split_size_mb" in verdict[1]
    assert "needs PyTorch 2.1" in verdict[1]


def test_books_that_exceed_the_process_are_not_taken_for_the_device(answer, cli, save):
    """vLLM's sleep mode unmaps memory that PyTorch goes on counting."""
    card = ("2.00 GiB", "80.00 GiB", "1.00 GiB")
    shared = new(*card, "70.00 GiB", "9.00 GiB", process("60.00 GiB") + own("18.00 GiB"))
    found = answer(shared)["oom"]
    assert (found["cause"], found["other_processes_bytes"]) == ("other_process", 61 * GIB)
    text = cli("report", save(new(*card, "120.00 GiB", "20.00 GiB", own("78.50 GiB")))).stdout
    assert "The cause is this job: the process held 78.50 GiB" in text
    assert "61.50 GiB more than the process had on the device" in text
    assert not any(words in text for words in ("Windows", "cache", "150"))


def test_no_room_is_claimed_beyond_the_device(answer):
    report = answer(new("1.00 GiB", "8.00 GiB", "0 bytes", "13.00 GiB", "100.00 MiB"))
    assert "room for" not in " ".join(report["summary"])


@pytest.mark.parametrize(
    ("allocated", "cached", "between", "cause"),
    [
        ("22.25 GiB", "256.00 MiB", own("23.25 GiB"), "this_job"),
        ("12.25 GiB", "10.25 GiB", own("23.25 GiB"), "cache"),
        ("2.25 GiB", "256.00 MiB", process("20.00 GiB") + own("3.25 GiB"), "other_process"),
    ],
)
def test_a_message_that_is_cut_anywhere_gets_no_other_cause(
    answer, allocated, cached, between, cause
):
    words = new("2.00 GiB", "24.00 GiB", "512.00 MiB", allocated, cached, between).split()
    for count in range(words.index("GPU"), len(words)):
        report = answer(" ".join(words[:count]))
        assert report["oom"]["cause"] in (cause, "unknown"), count
        assert not any("alone" in line or "sleep" in line for line in report["summary"]), count


@pytest.mark.parametrize("line", ["tensors 9 GB, cached 14 GB", "host: used 3 GB, limit 16 GB"])
def test_what_the_program_prints_next_is_no_part_of_the_message(answer, line):
    assert answer(f"{OLD}\n{line}\n")["oom"] == answer(OLD)["oom"]
