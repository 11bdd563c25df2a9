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


class Tool:
    """Writes rows by the rules of msMemScope's dump.cpp, event_router.cpp and pool traces."""

    CACHE, SCRATCH = 1000 * MIB, 200 * MIB

    def __init__(self):
        self.rows, self.live, self.used = [], {}, 0

    def add(self, event, kind, attributes="", **options):
        self.rows.append(row(len(self.rows), event, kind, attributes, **options))

    def block(self, event, address, block, levels):
        number, size = block
        self.add(event, "PTA", f"{{allocation_id:{number},addr:{address},size:{size},{levels}}}")

    def levels(self, shadow):
        return "shadow:true" if shadow else f"total:{self.CACHE},used:{self.used}"

    def alloc(self, address, mib, shadow=False):
        self.live[address] = (len(self.rows), mib * MIB)
        self.used += mib * MIB
        self.block("MALLOC", address, self.live[address], self.levels(shadow))

    def free(self, address, shadow=False):
        self.used -= self.live[address][1]
        self.block("FREE", address, self.live.pop(address), self.levels(shadow))

    def workspace(self):
        block = (len(self.rows), self.SCRATCH)
        self.block("MALLOC", 9, block, f"total:{self.SCRATCH},used:{self.SCRATCH}")
        self.block("FREE", 9, block, f"total:{self.SCRATCH},used:0")

    def step(self):
        self.add("SYSTEM", "STEP", name="1")

    def exit(self, skipped=0):
        for address in list(self.live):
            self.free(address, shadow=True)
        return dump(self.rows[skipped:])


@pytest.mark.parametrize("weights", [900, 200], ids=["other size", "a workspace's size"])
@pytest.mark.parametrize("skipped", [0, 1, 2], ids=["whole", "late", "from a workspace"])
def test_workspaces_that_are_called_pta_are_a_pool_of_their_own(ask, save, weights, skipped):
    tool = Tool()
    tool.alloc(1, weights)
    for _ in range(3):
        tool.alloc(2, 50)
        tool.workspace()
        tool.free(2)
    tool.workspace()
    result = ask("report", save(tool.exit(skipped)))
    assert (result["peak_committed_bytes"], result["warnings"]) == (1200 * MIB, [])
    tags = {tag["tag"]: tag["bytes"] for tag in result["peak"]["tags"]}
    assert tags == {"PTA": (weights + 50) * MIB, "PTA_WORKSPACE": 200 * MIB}
    assert "4 blocks are counted as such" in " ".join(result["summary"])


def test_a_block_that_is_alone_in_the_cache_is_no_workspace(ask, save):
    tool = Tool()
    for size in (10, 20, 10):
        tool.alloc(1, size)
        tool.free(1)
    tool.alloc(1, 30)
    tool.alloc(2, 30)
    result = ask("report", save(tool.exit()))
    assert result["peak_committed_bytes"] == Tool.CACHE
    assert "workspace" not in " ".join(result["summary"])


def test_a_held_workspace_of_the_size_of_the_cache_is_still_one(ask, save):
    tool = Tool()
    tool.alloc(1, 150)
    tool.alloc(2, 50)
    tool.workspace()
    release = tool.rows.pop()
    tool.alloc(3, 5)
    tool.add(*release[1:3], release[9])
    assert ask("report", save(tool.exit()))["peak_committed_bytes"] == 1200 * MIB


def test_beside_an_empty_cache_a_workspace_is_known_by_its_like_or_its_owner(ask, save):
    tool = Tool()
    tool.workspace()
    tool.alloc(1, 10)
    tool.alloc(2, 10)
    tool.workspace()
    tool.free(1)
    tool.free(2)
    tool.alloc(3, 10)
    tool.free(3)
    said = " ".join(ask("report", save(tool.exit()))["summary"])
    assert "2 blocks are counted as such" in said
    assert "For 1 more the rows cannot tell" in said
    for each in tool.rows:
        pool = "PTA_WORKSPACE" if "addr:9," in each[9] else "PTA@ops"
        each[9] = each[9].replace("}", f",owner:{pool}}}")
    result = ask("report", save(tool.exit()))
    assert result["peak_committed_bytes"] == 1200 * MIB
    assert "workspace" not in " ".join(result["summary"])


def test_only_the_shadow_frees_at_exit_are_made_up(ask, save):
    tool = Tool()
    tool.alloc(1, 50, shadow=True)
    tool.alloc(2, 30)
    tool.free(2, shadow=True)
    tool.alloc(3, 6)
    tool.alloc(4, 20)
    tool.free(4)
    result = ask("report", save(tool.exit()))
    assert (result["peak_requested_bytes"], result["warnings"]) == (80 * MIB, [])
    live = ask("leaks", save(tool.exit()))["live_at_exit"]
    assert [site["bytes"] for site in live] == [50 * MIB, 6 * MIB]


def test_a_free_that_the_tool_missed_does_not_end_the_next_block(ask, save):
    tool = Tool()
    tool.alloc(1, 50)
    tool.alloc(2, 10)
    missed = tool.live[2]
    tool.used -= missed[1]
    tool.alloc(2, 20)
    tool.block("FREE", 2, missed, "shadow:true")
    tool.alloc(3, 5)
    assert ask("report", save(tool.exit()))["peak_requested_bytes"] == 75 * MIB


def test_a_block_from_a_pause_lies_in_committed_memory(ask, save):
    tool = Tool()
    tool.alloc(1, 50)
    tool.alloc(2, 2000, shadow=True)
    result = ask("report", save(tool.exit()))
    assert (result["peak_committed_bytes"], result["warnings"]) == (2050 * MIB, [])


@pytest.mark.parametrize("marks_the_start", [False, True])
def test_pythons_step_ends_a_step_and_later_ranges_are_ignored(ask, save, marks_the_start):
    tool = Tool()
    if marks_the_start:
        tool.step()
    for number in range(6):
        tool.alloc(number + 1, 3)
        tool.step()
        tool.add("MSTX", "Range_start", name="step start")
    result = ask("report", save(tool.exit()))
    assert (result["steps"], result["steps_inferred"], result["warnings"]) == (6, False, [])
    assert [leak["bytes_per_step"] for leak in result["leaks"]] == [3 * MIB]


def test_pinned_rows_are_a_device_of_their_own(ask, save, replay):
    pinned = [
        row(70 + i, event, "HOST_PINNED", f"{{addr:{at},size:{size},{rest}}}", device="cpu")
        for i, (event, at, size, rest) in enumerate(
            [
                ("MALLOC", 1, 500, "pinned:true,used:99999999"),
                ("MALLOC", 2, 30, "pinned:true,used:99999999"),
                ("FREE", 1, 500, "pinned:true,used:99999999"),
                ("FREE", 2, 30, "shadow:true"),
            ]
        )
    ]
    both = dump(ROWS + pinned)
    result = ask("report", save(both))
    assert (result["peak_requested_bytes"], result["warnings"]) == (PEAK, [])
    figures = {"device": "ascend-pinned", "start_bytes": 0, "peak_bytes": 530, "end_bytes": 30}
    assert result["pinned"] == figures
    assert replay.peak(both, "--device=ascend-pinned") == replay.peak(dump(pinned)) == 530
    assert "no pinned memory" in replay.refusal(dump(ROWS), "--device=ascend-pinned")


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
