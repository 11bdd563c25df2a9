import csv
import io

import pytest
from test_replay import PUBLIC_TRACES, needs_public_traces
from trace_files import MIB

HEADER = [
    "ID",
    "Event",
    "Event Type",
    "Name",
    "Timestamp(ns)",
    "Process Id",
    "Thread Id",
    "Device Id",
    "Ptr",
    "Attr",
    "Call Stack(Python)",
    "Call Stack(C)",
]
START = 1764753365728889760
STACK = "/v/site-packages/torch/nn/linear.py(9): forward\n/me/train (1).py(12): main\n"


def row(number, event, kind, attributes="", name="N/A", device=0, stack=""):
    return [
        number,
        event,
        kind,
        name,
        START + 1000 * number,
        70 + (device == 1),
        7,
        device,
        "N/A",
        attributes,
        stack,
        "",
    ]


def pool_row(number, event, offset, size, used, **options):
    return row(
        number,
        event,
        "PTA",
        f"{{addr:{0x12C000000000 + offset:#018x},size:{size},owner:,total:{20 * MIB},used:{used}}}",
        **options,
    )


def leaking_rows():
    """4096 bytes predate the dump. Each step uses 2 MiB for a while, and keeps 1 MiB."""
    rows = [row(0, "MALLOC", "HAL", f"{{addr:{0x12C000000000},size:{20 * MIB}}}")]
    for step in range(5):
        number, used = 10 * step + 1, 4096 + step * MIB
        rows += [
            row(number, "MSTX", "Range_start", name="step start"),
            pool_row(number + 1, "MALLOC", 10 * MIB, 2 * MIB, used + 2 * MIB),
            pool_row(number + 2, "MALLOC", step * MIB, MIB, used + 3 * MIB, stack=STACK),
            pool_row(number + 3, "FREE", 10 * MIB, -2 * MIB, used + MIB),
            row(number + 4, "OP_LAUNCH", "ATEN_END"),
        ]
    other_memory = [
        pool_row(60, "MALLOC", 0, 512, 512, device=1),
        row(61, "MALLOC", "HOST", "{addr:1,size:999999999}"),
    ]
    return (rows + other_memory)[::-1]


def dump(rows, header=HEADER, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *rows])
    return text.getvalue()


ROWS, PEAK = leaking_rows(), 4096 + 7 * MIB
FORMS = {
    "as written": dump(ROWS, lineterminator="\n"),
    "semicolons": dump(ROWS, delimiter=";", quoting=csv.QUOTE_ALL),
    "utf-16 and tabs": dump(ROWS, delimiter="\t").encode("utf-16"),
    "title and blank rows": "My dump,,\n\n" + dump([[], *ROWS, [""] * 12]),
    "other order and case": dump([r[::-1] for r in ROWS], [name.upper() for name in HEADER[::-1]]),
    "rounded times": dump([[*r[:4], "1.76475E+18", *r[5:]] for r in ROWS]),
    "no-break spaces": dump(ROWS).replace(" ", "\u00a0").replace("train\u00a0", "train "),
    "a Windows code page": dump(ROWS).replace("step start", "step\u00a0start").encode("cp1252"),
    "a retyped mark": dump(ROWS).replace("step start", "Step  Start"),
    "full-width marks": dump(ROWS)
    .replace("(12):", "\uff0812\uff09\uff1a")
    .replace("(Python)", "\uff08Python\uff09"),
    "a note at the end": dump(ROWS) + "from the night run",
}


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_answers(ask, save, content):
    result = ask("report", save(content))
    assert (result["peak_requested_bytes"], result["peak_committed_bytes"]) == (PEAK, 20 * MIB)
    assert (result["steps"], result["steps_inferred"], result["warnings"]) == (4, False, [])
    [leak] = result["leaks"]
    assert (leak["site"], leak["bytes_per_step"]) == ("train (1).py:12 in main", MIB)


def test_replay_and_the_choice_of_device(replay):
    assert (replay.peak(dump(ROWS)), replay.peak(dump(ROWS), "--device=1")) == (PEAK, 512)
    assert "nothing on device 5" in replay.refusal(dump(ROWS), "--device=5")


def test_without_a_pool_the_drivers_blocks_count(replay):
    rows = [
        row(1, "MALLOC", "HAL", "{addr:64,size:100}"),
        row(2, "FREE", "HAL", "{addr:64,size:0}", device="N/A"),
        row(3, "MALLOC", "HAL", "{addr:512,size:70}"),
    ]
    assert replay.peak(dump(rows)) == 100


REFUSALS = {
    "no rows": (dump([]), "dump is empty"),
    "no column": (dump([], HEADER[:9]), "no column 'Attr'"),
    "cut": (dump(ROWS[:2])[:-12], "line 3: a quote never closes, or the file is cut off"),
    "cut in a word": (dump(ROWS[:2]) + "62,MAL", "line 4: the file is cut off"),
    "no size": (dump([row(1, "MALLOC", "PTA", "{addr:1}")]), "line 2: Attr '{addr:1}' lacks"),
    "no order": (dump([["", *r[1:4], "", *r[5:]] for r in ROWS]), "cannot be put in order"),
}


@pytest.mark.parametrize(("content", "words"), REFUSALS.values(), ids=REFUSALS)
def test_a_refusal_names_its_cause(replay, content, words):
    assert words in replay.refusal(content)


@needs_public_traces
def test_the_peak_of_a_public_dump_is_the_most_that_it_reports_as_used(ask):
    paths = list(PUBLIC_TRACES.glob("formats/msleaks-*.csv"))
    assert paths
    for path in paths:
        rows = [
            r
            for r in csv.DictReader(path.open())
            if r["Event Type"] == "PTA" and r["Device Id"] == "0"
        ]
        most = max(int(r["Attr"].split("used:")[1].split(",")[0].rstrip("}")) for r in rows)
        assert ask("report", path, "--device=0")["peak_requested_bytes"] == most
