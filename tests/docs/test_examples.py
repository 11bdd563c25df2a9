"""Builds and runs the C and Python examples of the README and the manual.

A page's examples run in order, in one process. What a fragment leaves to the reader comes from
context/PAGE.c or context/PAGE.py. A line `<!-- not run: REASON -->` above a block leaves it out.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILD = Path(os.environ.get("TALLYHEAP_BUILD_DIR", ROOT / "build")).resolve()
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_SCOPE = re.compile(r"^#include .*?$|^static [^;]*?\{$.*?^\}$", re.MULTILINE | re.DOTALL)
# Stands at the end of a line that prints, and tells what it prints.
PROMISED_OUTPUT = re.compile(r"^print\(.*\)  # ([\d ]+)$", re.MULTILINE)
WARNINGS = ("-Wall", "-Wextra", "-Werror", "-Wno-unused", "-Wno-unused-parameter")


def examples(page, language):
    blocks = BLOCK.findall(page.read_text())
    return [code for left_out, named, code in blocks if named == language and not left_out]


def pages_with(language):
    pages = [page for page in PAGES if examples(page, language)]
    assert pages
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


@pytest.fixture
def run(tmp_path):
    environment = os.environ | {
        "TALLYHEAP_CONF": "",
        "TALLYHEAP_BOARD": str(tmp_path),
        "LD_LIBRARY_PATH": str(BUILD / "lib"),
        "PYTHONPATH": str(BUILD / "python"),
        "XDG_CACHE_HOME": str(BUILD / "test-cache"),
    }

    def finish(*command, status=0):
        finished = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600
        )
        assert finished.returncode == status, finished.stdout + finished.stderr
        return finished.stdout

    return finish


def c_program(page, fragments):
    """Fragments leave out their error handling, so a macro checks each call that has a status."""
    headers = sorted((ROOT / "include" / "tallyheap").glob("*.h"))
    declared = "".join(header.read_text() for header in headers)
    calls = re.findall(r"^TALLY_API tally_status (\w+)\(", declared, re.MULTILINE)
    context = HERE / "context" / f"{page.stem}.c"
    lines = [
        *(f"#include <tallyheap/{header.name}>" for header in headers),
        f'#include "{HERE}/context/common.h"',
        *(f'#define {call}(...) checked({call}(__VA_ARGS__), "{call}")' for call in calls),
        f'#include "{context}"' if context.exists() else "void run_page(void) { run_examples(); }",
        *(part for fragment in fragments for part in FILE_SCOPE.findall(fragment)),
        "void run_examples(void) {",
        *(f"{{\n{FILE_SCOPE.sub('', fragment)}}}" for fragment in fragments),
        "}",
        "int main(void) { run_page(); }",
    ]
    return "\n".join(lines) + "\n"


@pages_with("c")
def test_c(page, run, tmp_path):
    programs = [code for code in examples(page, "c") if "int main(" in code]
    if fragments := [code for code in examples(page, "c") if code not in programs]:
        programs.append(c_program(page, fragments))
    for program in programs:
        (tmp_path / "example.c").write_text(program)
        paths = ("-I", ROOT / "include", "-L", BUILD / "lib")
        run("cc", *WARNINGS, *paths, "example.c", "-ltallyheap", "-lOpenCL")
        run("env", f"LD_LIBRARY_PATH={BUILD}/lib:{BUILD}/standins", "./a.out")


@pages_with("python")
def test_python(page, run, tmp_path):
    context = HERE / "context" / f"{page.stem}.py"
    code = "\n".join(examples(page, "python"))
    script = f"{context.read_text() if context.exists() else ''}\n{code}"
    (tmp_path / "example.py").write_text(script)
    is_test = "\ndef test_" in code
    printed = run(sys.executable, *(["-m", "pytest", "-s"] if is_test else []), "example.py")
    assert set(PROMISED_OUTPUT.findall(code)) <= set(printed.splitlines())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    def anchors(path):
        titles = re.findall(r"^#+ (.*)", BLOCK.sub("", path.read_text()), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    for name, anchor in re.findall(r"\]\(([^):#]*)#?([\w-]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_embedding_walk_through_shows_what_its_program_prints(run, tmp_path):
    page = ROOT / "docs" / "embedding.md"
    [program] = examples(page, "c")
    failure, sites, cure = examples(page, "text")

    def build(source):
        (tmp_path / "serve.c").write_text(source)
        run("cc", "-g", "-I", ROOT / "include", "-L", BUILD / "lib", "serve.c", "-ltallyheap")

    build(program)
    assert run(BUILD / "bin/tallyheap", "run", "--record", "a.tally", "--", "./a.out") == failure
    assert sites in run(BUILD / "bin/tallyheap", "report", "a.tally", status=1)
    assert run("./a.out", "evict") == cure
    build(re.sub(r"tally_declare_use.*", "", program))
    assert run("./a.out", "evict").endswith("races 1\n")
