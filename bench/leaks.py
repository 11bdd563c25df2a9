"""Scores `tallyheap leaks` on the model-labelled programs of leak_programs/.

Each is judged as a recording and as a PyTorch snapshot. It needs PyTorch's CUDA build and
transformers, but no GPU. The status is 1 for a false leak, for layers or tokens that are counted
as steps, or if fewer than 90% of the leaks are found.
"""

import argparse
import json
import linecache
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from report import Table, add_build_argument, run

HERE = Path(__file__).resolve().parent
FORMS = {"recording": ".tally", "snapshot": ".pickle"}
FOUND, CLEAN, UNKNOWN = "found", "clean", "cannot tell"
MISSED, WRONG_LINE, FALSE_LEAK, FALSE_STEPS = "missed", "wrong line", "false leak", "false steps"


def make_traces(build: Path, folder: Path, programs: list[str]) -> None:
    standin = HERE.parent / "tests/torch_cuda/standin.py"
    command = [sys.executable, standin, sys.executable, HERE / "leak_recorder.py", folder]
    variables = {
        "TALLYHEAP_BUILD_DIR": str(build),
        "TALLYHEAP_CONF": "",
        "TALLYHEAP_STANDIN": "devices:1",
        "XDG_CACHE_HOME": str(build / "test-cache"),
        "HF_HUB_OFFLINE": "1",
        "USE_HUB_KERNELS": "NO",
    }
    run([*map(str, command), *programs], os.environ | variables)


def names_a_marked_line(leaks: list[dict[str, Any]]) -> bool:
    frames = (frame for leak in leaks for frame in leak["frames"])
    return any("# leaks" in linecache.getline(frame["file"], frame["line"]) for frame in frames)


def outcome(label: dict[str, Any], answer: dict[str, Any]) -> str:
    verdict = answer["leak_verdict"]
    if label["leaks"] and verdict == "leak":
        is_right = not label["has_stacks"] or names_a_marked_line(answer["leaks"])
        return FOUND if is_right else WRONG_LINE
    if label["leaks"]:
        return MISSED
    if verdict == "leak":
        return FALSE_LEAK
    if answer["steps"] and not label["has_steps"]:
        return FALSE_STEPS
    return CLEAN if verdict == "clean" else UNKNOWN


def score(build: Path, folder: Path) -> list[dict[str, Any]]:
    rows = []
    for name, label in json.loads((folder / "labels.json").read_text()).items():
        for form, suffix in FORMS.items():
            command = [str(build / "bin/tallyheap"), "leaks", str(folder / name) + suffix, "--json"]
            answer = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)
            found = {"outcome": outcome(label, answer), "answer": answer}
            rows.append({"program": name, "form": form} | label | found)
    return rows


def print_tables(rows: list[dict[str, Any]]) -> None:
    each = [
        [row["program"], row["form"], row["outcome"], row["answer"]["leak_verdict"]] for row in rows
    ]
    print(Table("", ["Program", "Form", "Outcome", "Verdict"], each).markdown(padded=True), "\n")
    outcomes = [FOUND, MISSED, WRONG_LINE, CLEAN, UNKNOWN, FALSE_LEAK, FALSE_STEPS]
    counts = Counter((row["set"], row["form"], row["outcome"]) for row in rows)
    sums = [
        [name, form, *(str(counts[name, form, each]) for each in outcomes)]
        for name, form in dict.fromkeys(key[:2] for key in counts)
    ]
    print(Table("", ["Set", "Form", *outcomes], sums).markdown(padded=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_build_argument(parser)
    parser.add_argument(
        "programs", nargs="*", help="a set, such as first, or a program (default: all)"
    )
    parser.add_argument("--traces", type=Path, help="keep the traces here, or score those it has")
    parser.add_argument("--json", action="store_true", help="print each answer and its outcome")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.traces or Path(scratch)
        if not (folder / "labels.json").exists():
            folder.mkdir(exist_ok=True)
            make_traces(options.build.resolve(), folder, options.programs)
        rows = score(options.build, folder)
    if not rows:
        parser.error("no program has such a name")
    if options.json:
        print(json.dumps(rows))
    else:
        print_tables(rows)
    total = Counter(row["outcome"] for row in rows)
    leaking = sum(row["leaks"] for row in rows)
    sys.exit(bool(total[FALSE_LEAK] or total[FALSE_STEPS] or 10 * total[FOUND] < 9 * leaking))


if __name__ == "__main__":
    main()
