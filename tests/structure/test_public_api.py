"""What a release has promised stays as it is. Additions pass."""

import shutil

import json_answers
import public_api
import pytest


def test_every_promise_of_the_baseline_is_kept(build_folder):
    promised = set(public_api.BASELINE.read_text().splitlines())
    kinds = {line.split()[0] for line in promised}
    assert kinds >= {"symbol", "function", "field", "constant", "flag", "json", "python"}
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


def test_every_command_that_takes_json_is_asked(build_folder):
    lines = map(str.split, public_api.of_program(build_folder / "bin" / "tallyheap"))
    asked = {form.split()[0] for form in json_answers.OUTCOMES}
    assert {words[1] for words in lines if words[-1] == "--json"} == asked


def lost_keys(answers):
    forms = {f"json {form}" for form in answers}
    lines = public_api.BASELINE.read_text().splitlines()
    promised = {line for line in lines if line.rpartition(" ")[0] in forms}
    return promised - public_api.of_answers(answers)


def test_a_key_that_is_renamed_in_the_program_is_seen(build_folder, tmp_path):
    program = shutil.copytree(build_folder / "bin", tmp_path / "bin") / "tallyheap"
    program.write_bytes(program.read_bytes().replace(b"until_step\0", b"until_stop\0"))
    for name in ("lib", "python"):
        (tmp_path / name).symlink_to(build_folder / name)
    assert lost_keys(json_answers.collect(tmp_path, ["leaks", "report (ranks)"])) == {
        "json leaks bounded[].until_step",
        "json report (ranks) files[].bounded[].until_step",
    }


def test_a_key_that_is_dropped_from_one_outcome_is_seen_and_a_new_one_passes(build_folder):
    answers = json_answers.collect(build_folder, ["replay"])
    fitting, _, failing = answers["replay"]
    del failing["oom"]["verdict"], fitting["min_capacity_bytes"]
    fitting["more"] = 1
    assert lost_keys(answers) == {"json replay oom.verdict", "json replay min_capacity_bytes"}
