"""operator_memory.csv and memory_record.csv of torch_npu's profiler."""

import re

import pytest
from trace_files import MIB

OPERATORS = """\
Name,Size(KB),Allocation Time(us),Release Time(us),Allocation Total Allocated(MB),\
Allocation Total Reserved(MB),Release Total Allocated(MB),Release Total Reserved(MB),\
Stream Ptr,Device Type
aten::gt,0.5,1764246877000001.300\t,,4000.00048828125,5000.0,,,2,NPU:1
aten::mm,102400.0,1764246877000002.310\t,1764246877000004.000\t,4100.00048828125,5200.0,\
4020.00048828125,5200.0,2,NPU:1
aten::add,20480.0,1764246877000003.000\t,,4120.00048828125,5200.0,,,2,NPU:1
"""
RECORD = """\
Component,Timestamp(us),Total Allocated(MB),Total Reserved(MB),Total Active(MB),Stream Ptr,\
Device Type
APP,1764246877000000.440\t,,6144.0,,,NPU:1
PTA,1764246877000001.300\t,4000.00048828125,5000.0,1.0,2,NPU:1
PTA+GE,1764246877000001.300\t,9000.0,9000.0,1.0,2,NPU:1
PTA,1764246877000003.000\t,4120.00048828125,5200.0,1.0,2,NPU:1
WORKSPACE,1764246877000003.500\t,30.0,30.0,30.0,2,NPU:1
PTA,1764246877000004.000\t,4020.00048828125,5200.0,1.0,2,NPU:1
"""
PEAK = 4120 * MIB + 512


def in_german(text):
    return text.replace(",", ";").replace(".", ",")


def grouped(text, mark):
    return re.sub(r";(\d)(\d{3}),", rf";\1{mark}\2,", in_german(text))


FORMS = {
    "plain": lambda text: text,
    "decimal commas": in_german,
    "thousands": lambda text: grouped(text, "."),
    "code page": lambda text: grouped(text, "\xa0").encode("cp1252"),
    "ten digits": lambda text: text.replace(".00048828125", ".000488"),
    "sorted": lambda text: "\n".join([text.splitlines()[0], *text.splitlines()[:0:-1]]),
    "title and total": lambda text: f"Run 3\n\n{text}Total,12.5\n",
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("table", [OPERATORS, RECORD], ids=["operators", "record"])
def test_every_form_of_both_tables_gives_the_same_peaks(ask, save, form, table):
    report = ask("report", save(form(table)))
    assert (report["peak_requested_bytes"], report["peak_committed_bytes"]) == (PEAK, 5200 * MIB)
    assert (report["device"], report["warnings"]) == (1, [])


def test_operators_hold_the_peak_and_other_allocators_are_left_out(ask, save):
    workspace = (
        "aten::conv,30720.0,1764246877000002.5,1764246877000002.9,30.0,30.0,0.0,30.0,2,NPU:1\n"
    )
    graph = "cann::Conv,9999999.0,1764246877000002.5,,9765.6,9766.0,,,,NPU:1\n"
    report = ask("report", save(OPERATORS + workspace + graph))
    assert {site["site"]: site["bytes"] for site in report["peak"]["sites"]} == {
        "(no stack recorded)": 4000 * MIB,
        "aten::mm": 100 * MIB,
        "aten::add": 20 * MIB,
        "aten::gt": 512,
    }
    verdict = " ".join(report["summary"])
    assert "2 rows of other allocators" in verdict
    assert "totals rose" not in verdict


def test_the_record_says_that_it_has_only_totals(ask, save):
    verdict = " ".join(ask("report", save(RECORD))["summary"])
    assert "only totals" in verdict
    assert "the process held up to 6.00 GiB" in verdict
    assert ask("leaks", save(RECORD))["leak_verdict"] == "unknown"


def test_the_two_tables_of_a_process_are_not_two_ranks(ask, save):
    job = ask("report", save(RECORD, "memory_record.csv"), save(OPERATORS, "operator_memory.csv"))
    assert [file["format"] for file in job["files"]] == ["npu_operator_memory"]
    assert [other["role"] for other in job["others"]] == ["duplicate"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (OPERATORS.replace("1764246877000001.300", "1.76425E+15"), "line 2: Allocation Time(us)"),
        (OPERATORS.replace("0.5", "n/a"), "line 2: Size(KB) 'n/a' is not a number"),
        (OPERATORS.replace("0.5", "-0.5"), "is not between 0 and 1 PiB"),
        (OPERATORS.replace("7000004.0", "6000004.0"), "is before the allocation"),
        (OPERATORS.replace("NPU:1", "GPU", 1), "is not a device such as NPU:0"),
        (OPERATORS.replace("Size(KB)", "Size"), "no column 'Size(KB)'"),
        (OPERATORS[:-20], "line 4: the file is cut off"),
        (RECORD[:-20], "line 7: the file is cut off"),
        (RECORD.split("PTA")[0], "no rows of PyTorch's allocator"),
        (in_german(RECORD).split("APP")[0] + "PTA;17;4.304;5000;;;NPU:0\n", "is ambiguous"),
    ],
    ids=range(10),
)
def test_a_refusal_names_its_cause(replay, content, words):
    assert words in replay.refusal(content)
