"""The README's program, as C and as C++, in each way that another project can take the library."""

import os
import re

import pytest

CMAKE_LISTS = """
cmake_minimum_required(VERSION 3.21)
project(consumer {languages})
{take_tallyheap}
foreach(suffix {suffixes})
  foreach(library tallyheap static)
    add_executable(use-${{library}}-${{suffix}} main.${{suffix}})
    target_compile_options(use-${{library}}-${{suffix}} PRIVATE -Wall -Wextra -Wpedantic -Werror)
    target_link_libraries(use-${{library}}-${{suffix}} PRIVATE tallyheap::${{library}})
  endforeach()
endforeach()
"""
FETCH_CONTENT = """
include(FetchContent)
FetchContent_Declare(tallyheap GIT_REPOSITORY "{url}" GIT_TAG main)
FetchContent_MakeAvailable(tallyheap)
"""
SUFFIXES = {"C": "c", "CXX": "cpp"}
EXPECTED = "peak: 4194304 bytes\n"


@pytest.fixture
def consumer(root, tmp_path, monkeypatch):
    monkeypatch.delenv("TALLYHEAP_CONF", raising=False)
    (program,) = re.findall(r"```c\n(.*?)```", (root / "README.md").read_text(), re.DOTALL)
    for suffix in SUFFIXES.values():
        (tmp_path / f"main.{suffix}").write_text(program)
    return tmp_path


@pytest.fixture
def build_and_run(consumer, output_of):
    def run(languages, take_tallyheap, *options):
        lists = CMAKE_LISTS.format(
            languages=" ".join(languages),
            suffixes=" ".join(SUFFIXES[language] for language in languages),
            take_tallyheap=take_tallyheap,
        )
        (consumer / "CMakeLists.txt").write_text(lists)
        output_of("cmake", "-S", consumer, "-B", consumer / "out", *options)
        output_of("cmake", "--build", consumer / "out", "-j2")
        return [output_of(program) for program in (consumer / "out").glob("use-*")]

    return run


@pytest.mark.parametrize("language", SUFFIXES)
def test_find_package(prefix, build_and_run, language):
    take = "find_package(tallyheap 0.1 REQUIRED)"
    assert build_and_run([language], take, f"-DCMAKE_PREFIX_PATH={prefix}") == [EXPECTED] * 2


def test_fetch_content_needs_no_other_package_and_installs_nothing(
    repository, consumer, build_and_run, output_of
):
    hidden = (f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("PkgConfig", "ZLIB"))
    take = FETCH_CONTENT.format(url=repository.as_uri())
    assert build_and_run(["C", "CXX"], take, *hidden) == [EXPECTED] * 4
    output_of("cmake", "--install", consumer / "out", "--prefix", consumer / "installed")
    assert not (consumer / "installed").exists()


@pytest.mark.parametrize("compile_it", [("cc", "main.c"), ("c++", "main.cpp")], ids=["C", "CXX"])
@pytest.mark.parametrize("static", [False, True], ids=["shared", "static"])
def test_pkg_config(prefix, consumer, output_of, compile_it, static):
    (description,) = prefix.rglob("tallyheap.pc")
    flags = output_of("pkg-config", "--cflags", "--libs", *["--static"] * static, description)
    if static:
        flags = flags.replace("-ltallyheap", "-l:libtallyheap.a")
    output_of(*compile_it, "-o", "main", *flags.split(), cwd=consumer)
    search = {"LD_LIBRARY_PATH": "" if static else str(description.parents[1])}
    assert output_of(consumer / "main", env=os.environ | search) == EXPECTED
