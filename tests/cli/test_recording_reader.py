import gzip
import random
import struct
from pathlib import Path

import pytest
from recordings import ALLOC, HEADER, OPEN, STACK, STRING, Recording, chunk, leaky, record, train
from trace_files import MIB

RUN = leaky(Recording(), 5)
WHOLE = RUN.content()
PEAK = (16 + 8 + 4 + 5) * MIB + MIB // 4 + 4
OPENED = record(STRING, 1, 3, tail=b"cpu") + record(OPEN, 1, 1)


def test_replay_reads_a_recording_plain_or_gzipped(replay):
    assert replay.peak(WHOLE) == replay.peak(gzip.compress(WHOLE)) == PEAK


def test_the_sample_of_version_1_opens(ask):
    result = ask("report", Path(__file__).parents[1] / "observe" / "version1.tally", status=1)
    assert result["oom"]["site"] == "model.py:12 in forward"


def test_what_later_releases_may_add_is_skipped(replay):
    strange = record(9, tail=b"\xff" * 20) + record(200, 77, tail=b"\xff") + record(78, *range(20))
    longer_header = HEADER[:12] + struct.pack("<I", 20) + b"more"
    assert replay.peak(longer_header + chunk(b"?", kind=7) + chunk(strange) + WHOLE[16:]) == PEAK


@pytest.mark.parametrize(
    ("tail", "words"),
    [
        (b"", "cut off"),
        (RUN.chunks[5][:-1], "cut off"),
        (RUN.chunks[5][:-1] + b"\xff", "damaged at byte"),
    ],
)
def test_it_opens_up_to_the_last_whole_chunk(ask, save, tail, words):
    result = ask("leaks", save(b"".join(RUN.chunks[:5]) + tail), status=1)
    assert result["steps"] == 4
    assert words in result["warnings"][0]


def test_devices_go_by_name_or_index(replay):
    trace = train(Recording(), 1)
    trace.add(OPEN, 2, trace.string("cuda:1"), 3, 1)
    trace.alloc(777, pool=2)
    content = trace.content()
    assert replay.peak(content) == 24 * MIB
    assert replay.peak(content, "--device=cuda:1") == replay.peak(content, "--device=1") == 777
    assert "it has cuda:0, cuda:1" in replay.refusal(content, "--device=cpu")


def test_contradictions_are_repaired_with_one_warning(replay):
    trace = Recording()
    trace.free(12345)
    trace.alloc(700, address=trace.alloc(500))
    result = replay.json(trace.content())
    assert (result["peak_requested_bytes"], len(result["warnings"])) == (700, 1)


REFUSALS = {
    "cut magic": (HEADER[:7], "cut off"),
    "cut header": (HEADER[:12], "cut off"),
    "no chunk": (HEADER, "cut off before its first event"),
    "nothing recorded": (HEADER + chunk(record(80)), "empty"),
    "newer": (HEADER[:8] + struct.pack("<II", 2, 16), "version 2"),
    "long body": (HEADER + chunk(b"\x40\x7f"), "do not fit"),
    "long string": (HEADER + chunk(record(STRING, 1, 9, tail=b"x")), "do not fit"),
    "string number": (HEADER + chunk(record(STRING, 2**40, 0)), "out of order"),
    "own caller": (HEADER + chunk(record(STACK, 1, 1)), "not defined"),
    "no pool": (HEADER + chunk(record(ALLOC, 5)), "never opened"),
    "no stack": (
        HEADER + chunk(OPENED + record(ALLOC, 1, 2, 1, 0, 9)),
        "record 3: it uses a string",
    ),
    "vast": (HEADER + chunk(OPENED + record(ALLOC, 1, 2, 2**63)), "1 PiB"),
}


@pytest.mark.parametrize(("content", "words"), REFUSALS.values(), ids=REFUSALS)
def test_a_refusal_names_its_cause(replay, content, words):
    assert words in replay.refusal(content)


def test_damage_behind_a_good_checksum_never_crashes(cli, save, tmp_path):
    rng = random.Random(0)
    for attempt in range(120):
        payloads = [bytearray(piece[12:]) for piece in RUN.chunks[1:]]
        for payload in rng.sample(payloads, 2):
            payload[rng.randrange(len(payload))] = rng.randrange(128)
        path = save(HEADER + b"".join(chunk(bytes(payload)) for payload in payloads))
        name = ["out.html", "out.pickle", "out.json", "out.csv"][attempt % 4]
        command = ["report", path, "--html"] if name == "out.html" else ["export", path]
        done = cli(*command, tmp_path / name)
        assert done.returncode in (0, 1, 2), done.stderr


@pytest.mark.parametrize("is_earlier", [False, True])
def test_only_memory_from_before_the_recording_is_cache_at_its_start(ask, save, is_earlier):
    trace = Recording(committed=8 * MIB, flags=int(is_earlier))
    trace.alloc(MIB)
    recorded = ask("replay", save(trace))["recorded"]
    assert recorded["cached_at_start_bytes"] == (8 * MIB if is_earlier else 0)
    assert recorded["comparable"] is not is_earlier
