"""What a release has promised stays as it is. Additions pass."""

import shutil

import public_api
import pytest


def test_every_promise_of_the_baseline_is_kept(build_folder):
    promised = set(public_api.BASELINE.read_text().splitlines())
    kinds = {line.split()[0] for line in promised}
    assert kinds >= {"symbol", "function", "field", "constant", "flag", "python"}
    broken = sorted(promised - public_api.of_build(build_folder))
    assert not broken, "Gone or changed. If that is meant, run `make api-baseline`:\n" + "\n".join(
        broken
    )


@pytest.fixture
def broken_by(root, tmp_path):
    """The promises that one edit to a copy of the main header breaks."""

    def edit(old, new):
        include = shutil.copytree(root / "include", tmp_path / "include")
        header = include / "tallyheap" / "tallyheap.h"
        assert old in header.read_text()
        header.write_text(header.read_text().replace(old, new))
        lines = public_api.of_headers(root / "include") - public_api.of_headers(include)
        return {line.partition(":")[0] for line in lines}

    return edit


@pytest.mark.parametrize(
    ("old", "new", "promise"),
    [
        ("    int64_t num_ooms;", "int64_t first, num_ooms;", "field tally_stats.num_ooms"),
        ("    int64_t num_ooms;", "int32_t num_ooms;", "field tally_stats.num_ooms"),
        ("} tally_gauge;", "int64_t more; } tally_gauge;", "struct tally_gauge"),
        ("TALLY_OOM_FULL = 1", "TALLY_OOM_FULL = 9", "constant TALLY_OOM_FULL"),
        ("TALLY_UNSET INT64_MIN", "TALLY_UNSET (-1)", "constant TALLY_UNSET"),
        ("tally_version(void)", "tally_version(int)", "function tally_version"),
        ("int32_t tally_status;", "int64_t tally_status;", "type tally_status"),
    ],
)
def test_a_change_is_seen(broken_by, old, new, promise):
    assert promise in broken_by(old, new)


def test_a_field_at_the_end_of_a_sized_struct_is_no_change(broken_by):
    assert broken_by("} tally_stats;", "int64_t more; } tally_stats;") == set()
