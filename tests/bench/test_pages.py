"""How measured tables reach the manual and the README."""

import shutil

import pytest
from allocators import OURS
from pages import (
    CHECKOUT,
    MANUAL,
    README,
    headline,
    missed,
    read_manual,
    read_table,
    replace_tables,
    update_docs,
)
from report import Table
from targets import memory_targets


def test_only_measured_tables_of_a_page_are_replaced():
    page = "<!-- table: a -->\n| old |\n\nText\n\n<!-- table: b -->\n| kept |\n"
    updated = replace_tables(page, [Table("a", ["x"], [["1"]]), Table("c", ["y"], [])])
    assert updated == page.replace("| old |", "| x |\n| --- |\n| 1 |")


def test_the_readme_has_the_manuals_figures():
    assert headline(read_manual()).markdown() in (CHECKOUT / README).read_text()


def test_the_summary_lists_every_missed_target():
    manual = read_manual()
    assert missed(manual).markdown() in manual
    assert len(missed(manual).rows) == manual.count("| MISSED |")


def test_the_manual_has_the_rows_that_a_run_would_write():
    rows = read_table(read_manual(), "memory-targets")
    assert list(rows) == [target.label for target in memory_targets({})]


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "docs").mkdir()
    for page in (*MANUAL, README):
        shutil.copy(CHECKOUT / page, tmp_path / page)
    return tmp_path


def test_a_table_with_no_place_is_not_dropped_in_silence(checkout):
    with pytest.raises(SystemExit, match="no place for: new"):
        update_docs([Table("new", ["x"], [])], checkout)


def test_one_part_changes_only_its_own_row_of_the_readme(checkout):
    names = read_table(read_manual(checkout), "speed")
    update_docs([Table("speed", ["", "traces"], [[name, "0.0 (1%)"] for name in names])], checkout)
    before, after = (
        read_table((top / README).read_text(), "headline") for top in (CHECKOUT, checkout)
    )
    assert [row[OURS] for label, row in after.items() if row != before[label]] == ["0.0"]


def test_a_target_that_is_newly_missed_reaches_the_summary(checkout):
    header = ["Target", OURS, "Wanted", "Verdict"]
    rows = [["Slow", "9", "at most 2", "MISSED"], ["Fast", "1", "at most 2", "met"]]
    update_docs([Table("scale-targets", header, rows)], checkout)
    summary = (checkout / MANUAL[0]).read_text()
    assert f"| Scale | Slow | {OURS} | 9 | at most 2 |" in summary
    assert "| Fast |" not in summary
