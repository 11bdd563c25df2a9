import base64
import gzip
import json
import pickle

import pytest
from trace_files import (
    BASE,
    GIB,
    MIB,
    MID_RUN_PEAK,
    block,
    entry,
    gap,
    mid_run_snapshot,
    segment,
    snapshot,
)

PICKLED = pickle.dumps(mid_run_snapshot())
AS_JSON = json.dumps(mid_run_snapshot(), indent=1)


def viewer_page(pickled):
    encoded = base64.b64encode(pickled + b"\0" * (3 - len(pickled) % 3)).decode()
    files = json.dumps([{"name": "snapshot.pickle", "base64": encoded}])
    return f"\n<!DOCTYPE html>\n<html><script>\nconst local_files = {files}\n</script></html>\n"


FORMS = {
    **{f"protocol {n}": pickle.dumps(mid_run_snapshot(), n) for n in range(2, 6)},
    "stray bytes": PICKLED + b"\0\0",
    "json": AS_JSON,
    "json with a mark": AS_JSON.encode("utf-8-sig"),
    "json in utf-16": AS_JSON.encode("utf-16"),
    "json with floats": json.dumps(json.loads(AS_JSON, parse_int=float)),
    "gzip": gzip.compress(PICKLED),
    "gzip twice": gzip.compress(gzip.compress(PICKLED)),
    "gzip in two members": gzip.compress(PICKLED[:99]) + gzip.compress(PICKLED[99:]),
    "page": viewer_page(PICKLED),
    "gzipped page": gzip.compress(viewer_page(PICKLED).encode()),
}


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_trace(replay, content):
    assert replay.peak(content) == MID_RUN_PEAK


def test_unknown_keys_may_hold_any_plain_data(replay):
    cycle = []
    cycle.append(cycle)
    extras = [cycle, {1}, frozenset({2}), b"x", bytearray(300), -(2**70), 2**3000, 1.5, True, None]
    many = [[n] for n in range(70_000)]
    data = {"extras": extras, "many": many, **mid_run_snapshot(), (1, 2, 3): many[::-1]}
    assert replay.peak(pickle.dumps(data, 5)) == MID_RUN_PEAK


def test_deep_nesting_is_harmless(replay):
    assert "neither 'segments'" in replay.refusal(b"\x80\x04)" + b"\x85" * 500_000 + b".")
    assert "depth" in replay.refusal("[" * 500_000)


@pytest.mark.parametrize("stream", [2**32, 2**63, 2**64 - 1, -1, -(2**40)])
def test_streams_keep_all_64_bits(replay, stream):
    history = [entry("alloc", 0, 512), entry("alloc", 512, 512, stream)]
    data = snapshot([segment(0, [block(512), block(512)])], history)
    assert "2 events on 2 streams" in replay.run(data).stdout


def test_old_layout_as_a_bare_list(replay):
    def old_block(state, real_size):
        return {"size": 1024, "state": state, "history": [{"addr": 0, "real_size": real_size}]}

    blocks = [old_block("active_allocated", 1000), old_block("inactive", 7)] * 2
    assert replay.peak([{"address": BASE, "total_size": 4096, "blocks": blocks}]) == 2000


def test_state_without_history_counts_pending_blocks(replay):
    data = snapshot([segment(0, [block(512, 5), block(512, 7, "active_pending_free")])], [])
    assert replay.peak(data) == 12
    assert "only the state is replayed" in replay.run(data).stdout


def test_the_busiest_device_is_the_default(replay):
    segments = [segment(0, [block(2048)]), segment(0, [block(512)], device=2)]
    data = snapshot(segments, [], [], [entry("alloc", 0, 512)])
    assert (replay.json(data)["device"], replay.peak(data)) == (2, 512)
    assert replay.peak(data, "--device", 0) == 2048
    assert "nothing on device 1" in replay.refusal(data, "--device", 1)


@pytest.mark.parametrize("protocol", range(2, 6))
def test_a_global_is_refused_and_not_run(replay, tmp_path, protocol):
    marker = tmp_path / "marker"

    class Opener:
        def __reduce__(self):
            return open, (str(marker), "w")

    message = replay.refusal(pickle.dumps({**mid_run_snapshot(), "x": Opener()}, protocol))
    assert "io.open and is refused" in message
    assert not marker.exists()


ALLOC, FREE = entry("alloc", 0, 512), entry("free_completed", 0, 512)
FULL, EMPTY = segment(0, [block(512)]), segment(0, [gap(512)])
CONTRADICTIONS = {
    "allocated twice": (snapshot([FULL], [ALLOC, ALLOC]), "1 allocation at an address"),
    "freed twice": (snapshot([EMPTY], [ALLOC, FREE, FREE, FREE]), "2 frees of a block"),
    "vanished": (snapshot([EMPTY], [ALLOC]), "absent from the final segments"),
    "live after free": (snapshot([FULL], [ALLOC, FREE]), "live in the final segments"),
    "other size": (snapshot([EMPTY], [ALLOC, {**FREE, "size": 9}]), "size changes"),
    "listed twice": (snapshot([FULL, FULL]), "that another block has"),
    "uneven": (snapshot([{**FULL, "total_size": 1024}]), "do not add up"),
    "lost segment": (snapshot([FULL], [entry("segment_alloc", 0, GIB)]), "segment events"),
    "no room": (snapshot([], [ALLOC, FREE]), "reach 512 B, but its segments only 0 B"),
    "unknown action": (snapshot([FULL], [{**ALLOC, "action": "Alloc"}]), "(first 'Alloc')"),
    "no state": ({"device_traces": [[ALLOC]]}, "no 'segments'"),
}


@pytest.mark.parametrize(("data", "words"), CONTRADICTIONS.values(), ids=CONTRADICTIONS)
def test_a_contradiction_opens_with_a_warning(replay, data, words):
    result = replay.json(data)
    assert result["peak_requested_bytes"] == 512
    [warning] = result["warnings"]
    assert words in warning
    assert warning in replay.run(data).stderr


REFUSALS = {
    "no bytes": (b"", "file is empty"),
    "only space": (" \r\n", "file is empty"),
    "empty gzip": (gzip.compress(b""), "file is empty"),
    "empty snapshot": (snapshot([], []), "snapshot is empty"),
    "cut pickle": (PICKLED[:-1], "pickle is cut off"),
    "cut json": (AS_JSON[:-9], "JSON is cut off"),
    "json cut in a word": ('{"segments": nu', "JSON is cut off"),
    "cut gzip": (gzip.compress(PICKLED)[:-3], "gzip data is cut off"),
    "cut page": (viewer_page(PICKLED)[:200], "page is cut off"),
    "bad checksum": (gzip.compress(PICKLED)[:-8] + bytes(8), "gzip data is damaged"),
    "bad json": ('{"segments":\n [1,,]}', "invalid JSON on line 2"),
    "bad opcode": (b"\x80\x04\xff", "damaged at byte 2"),
    "vast memo": (b"\x80\x02Nr\xff\xff\xff\xff.", "memo slot"),
    "protocol 6": (b"\x80\x06N.", "protocol 6"),
    "protocol 0": (pickle.dumps({"segments": []}, 0), "protocol 0 or 1"),
    "other pickle": ({"weights": [1.0]}, "not a PyTorch memory snapshot"),
    "other json": ('{"weights": []}', "not a PyTorch memory snapshot"),
    "other page": ("<html></html>", "no snapshot embedded"),
    "zip": (b"PK\x03\x04\0\0", "zip archive"),
    "other text": ("hello\x1b[2J\nworld", "starts with 'hello?[2J'"),
    "no size": (snapshot([], [ALLOC, {**ALLOC, "size": None}]), "[0][1]: 'size' is missing"),
    "negative size": (snapshot([], [{**ALLOC, "size": -1}]), "'size' is not between"),
    "text size": (snapshot([{**FULL, "blocks": [block("1")]}]), "segments[0].blocks[0]: 'size'"),
    "entry is no dict": (snapshot([], [3]), "device_traces[0][0] is not a dict"),
    "too much": (snapshot([], [entry("alloc", n, 2**50) for n in (0, 1)]), "limit of 1.00 PiB"),
    "shared blocks": (snapshot([segment(0, [gap(1)] * 9)] * 900), "repeats more blocks"),
    "gzip that multiplies": (gzip.compress(gzip.compress(bytes(8 * MIB))), "expands beyond"),
}


@pytest.mark.parametrize(("content", "words"), REFUSALS.values(), ids=REFUSALS)
def test_a_refusal_names_its_cause(replay, content, words):
    message = replay.refusal(content)
    assert message.startswith("tallyheap: FILE: ")
    assert words in message
