"""The README's C program, built in each of the ways that another project can take the library."""

import os
import re

import pytest

CMAKE_LISTS = """
cmake_minimum_required(VERSION 3.21)
project(consumer C)
{take_tallyheap}
add_executable(shared main.c)
target_link_libraries(shared PRIVATE tallyheap::tallyheap)
add_executable(static main.c)
target_link_libraries(static PRIVATE tallyheap::static)
"""
EXPECTED = "peak: 4194304 bytes\n"


@pytest.fixture
def consumer(root, tmp_path, monkeypatch):
    monkeypatch.delenv("TALLYHEAP_CONF", raising=False)
    (program,) = re.findall(r"```c\n(.*?)```", (root / "README.md").read_text(), re.DOTALL)
    (tmp_path / "main.c").write_text(program)
    return tmp_path


@pytest.fixture
def build_with_cmake(consumer, output_of):
    def build(take_tallyheap, *options):
        (consumer / "CMakeLists.txt").write_text(CMAKE_LISTS.format(take_tallyheap=take_tallyheap))
        output_of("cmake", "-S", consumer, "-B", consumer / "out", *options)
        output_of("cmake", "--build", consumer / "out", "-j2")
        return [output_of(consumer / "out" / name) for name in ("shared", "static")]

    return build


def test_find_package(prefix, build_with_cmake):
    printed = build_with_cmake(
        "find_package(tallyheap 0.1 REQUIRED)", f"-DCMAKE_PREFIX_PATH={prefix}"
    )
    assert printed == [EXPECTED, EXPECTED]


def test_a_subproject_needs_no_other_package(root, build_with_cmake):
    hidden = (f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("PkgConfig", "ZLIB"))
    assert build_with_cmake(f'add_subdirectory("{root}" tallyheap)', *hidden) == [EXPECTED] * 2


def test_pkg_config(prefix, consumer, output_of):
    (description,) = prefix.rglob("tallyheap.pc")
    flags = output_of("pkg-config", "--cflags", "--libs", description).split()
    output_of("cc", "main.c", "-o", "main", *flags, cwd=consumer)
    environment = os.environ | {"LD_LIBRARY_PATH": str(description.parents[1])}
    assert output_of(consumer / "main", env=environment) == EXPECTED
