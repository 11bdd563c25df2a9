"""The porting example, built away from the tree against an installed tallyheap."""

import re
import shutil

import pytest


@pytest.fixture(scope="module")
def built(root, prefix, tmp_path_factory, output_of):
    source = shutil.copytree(root / "examples" / "backend", tmp_path_factory.mktemp("chip") / "src")
    output_of("cmake", "-S", source, "-B", source / "out", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", source / "out")
    return source / "out"


@pytest.fixture(scope="module")
def report(built, prefix, output_of):
    return output_of(prefix / "bin" / "tallyheap-check", built / "libchip.so")


def test_it_passes_the_installed_suite_with_real_data(report):
    passed = set(re.findall(r"^passed +(\S+)", report, re.MULTILINE))
    assert {"segment-data", "free-returns", "aliasing", "pool-stitching"} <= passed
    assert " 0 failed" in report


def test_a_runtime_can_open_it(built, output_of):
    assert output_of(built / "use_chip").startswith("chip gave a block at 0x")


def test_it_is_under_150_lines(root):
    assert len((root / "examples" / "backend" / "chip.c").read_text().splitlines()) < 150


def test_the_suite_links_only_against_tallyheap_and_the_c_library(prefix, output_of):
    dynamic = output_of("objdump", "--private-headers", prefix / "bin" / "tallyheap-check")
    needed = set(re.findall(r"NEEDED\s+(lib[^.]+)", dynamic))
    assert needed - {"libpthread", "libdl"} == {"libtallyheap", "libc"}


def test_the_porting_page_names_every_rule(root, report):
    rules = re.findall(r"^(?:passed|skipped) +(\S+)", report, re.MULTILINE)
    page = (root / "docs" / "porting.md").read_text()
    assert rules
    assert [rule for rule in rules if f"`{rule}`" not in page] == []
