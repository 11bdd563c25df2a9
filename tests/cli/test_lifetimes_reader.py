import gzip

import pytest
from trace_files import lifetimes

# The third buffer starts as the first ends, so they never count together.
PLAIN = lifetimes((0, 2, 1048576), (1, 3, 2000), (2, 4, 1000000))
PEAK = 1048576 + 2000
HEADER, *ROWS = PLAIN.splitlines()

FORMS = {
    "plain": PLAIN,
    "gzip": gzip.compress(PLAIN.encode()),
    **{name: PLAIN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-32")},
    "utf-16-be": ("\ufeff" + PLAIN).encode("utf-16-be"),
    "thousands in a code page": PLAIN.replace("1048576", "1\xa0048\xa0576").encode("cp1252"),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "no final line end": PLAIN.strip(),
    **{f"delimiter {mark!r}": PLAIN.replace(",", mark) for mark in (";", "\t", "|", " , ", "  ")},
    "upper case": PLAIN.upper(),
    "columns reversed": "\n".join(",".join(row.split(",")[::-1]) for row in [HEADER, *ROWS]),
    "rows reversed": "\n".join([HEADER, *ROWS[::-1]]),
    "no id": "\n".join(row.split(",", 1)[1] for row in [HEADER, *ROWS]),
    "quotes": "\n".join('"' + row.replace(",", '","') + '"' for row in [HEADER, *ROWS]),
    "notes": PLAIN.replace("size\n", "size,note\n").replace("2000\n", '2000,"a,\n""b"""\n'),
    "blank rows": PLAIN.replace("\n", ",,\n\n,,,\n"),
    "title": "[run 3] lower upper size\nsep=,\n\n" + PLAIN,
    "title in latin-1": ("Größen\n" + PLAIN).encode("latin-1"),
    "comment": PLAIN + "# 9,0,9,512\n",
    "joined files": "\n".join([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
    "negative times": PLAIN.replace("0,0,2", "0,-5,2"),
    "a buffer named sum": PLAIN.replace("\n1,", "\nsum,"),
}


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_trace(replay, content):
    assert replay.peak(content) == PEAK


@pytest.mark.parametrize(
    "text",
    ["1048576.0", "1048576,00", "1,048,576", "1.048.576,0", "1\u202f048\u202f576", "1.0485760e+06"],
)
def test_spellings_of_a_number(replay, text):
    assert replay.peak(f"lower;upper;size\n0;1;{text}\n") == 1048576


def test_a_comma_in_a_comma_separated_file_stands_between_thousands(replay):
    assert replay.peak(lifetimes((0, 1, '"1,024"'))) == 1024


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("a;0;1;1.024\n", "size '1.024' is ambiguous"),
        ("a;0;1;1,000\n", "size '1,000' is ambiguous"),
        ("a;0;1;5.25E+08\n", "size '5.25E+08' is in scientific notation"),
        ("a;0;1;5.25E+01\n", "size '5.25E+01' is not a whole number"),
        ("a;0.5;1;8\n", "lower '0.5' is not a whole number"),
        ("a;0;1;1,024,00\n", "size '1,024,00' is not a whole number"),
        ("a;0;n/a;8\n", "upper 'n/a' is not a whole number"),
        ("a;0;1;-8\n", "size '-8' is not between"),
        (f"a;0;{2**63};8\n", f"upper '{2**63}' is too large"),
        ("a;;1;8\n", "the row has no 'lower'"),
        ("a;0;1", "the file is cut off"),
        ('a;0;1;"8\n', "a quote never closes"),
        ("a;0;1;1;024\n", "the row has 5 fields but the header 4"),
        ("a;2;1;8\n", "upper 1 is below lower 2"),
    ],
)
def test_a_bad_row_is_named(replay, row, words):
    above = 'Title\r\nid;lower;upper;size\r\n"two\r\nlines";0;1;8\r\n\r\n'
    assert f"line 6: {words}" in replay.refusal(above + row)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (HEADER, "a header but no rows"),
        ("id,lower,upper\n0,0,1\n", "line 1: the header has no column 'size'"),
        ("lower,upper,size,Size\n0,1,2,3\n", "line 1: the header has 'size' twice"),
        ("\n".join(ROWS), "no header names lower, upper and size"),
        (PLAIN.encode("utf-16")[:-1], "cut off"),
    ],
)
def test_a_bad_table_is_named(replay, content, words):
    assert words in replay.refusal(content)


@pytest.mark.parametrize("row", ["3,1,1,512\n", "Total,3,9,2050576\n,,,\n"])
def test_a_skipped_row_is_reported(replay, row):
    result = replay.json(PLAIN + row)
    assert result["peak_requested_bytes"] == PEAK
    [warning] = result["warnings"]
    assert "line 5" in warning
