"""Usage: cached_tidy.py clang-tidy [OPTIONS] [-p BUILD] FILE [-- FLAGS]

Runs that command, unless it has passed before with the same tool, checks, flags, file and headers.
The folder that TIDY_PASSES names holds an empty file for each pass.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def compile_flags(command: list[str]) -> list[list[str]]:
    """The source and flags of each compilation that clang-tidy will check, if they are known."""
    if "--" in command:
        at = command.index("--")
        return [[command[at - 1], *command[at + 1 :]]]
    database = Path(command[command.index("-p") + 1], "compile_commands.json")
    source = Path(command[-1]).resolve()
    found = []
    for entry in json.loads(database.read_text()):
        if entry["file"].endswith(source.name) and Path(entry["file"]).resolve() == source:
            words = shlex.split(entry["command"])
            found.append([str(source), *words[1 : words.index("-o")]])
    return found


def fingerprint(command: list[str]) -> str | None:
    compilations = compile_flags(command)
    version = subprocess.run([command[0], "--version"], capture_output=True, check=True).stdout
    digest = hashlib.sha256(version.partition(b"Host CPU")[0])
    # Without the checkout's own path, so that a new clone profits too.
    digest.update(repr((command, compilations)).replace(str(ROOT), "").encode())
    digest.update((ROOT / ".clang-tidy").read_bytes())
    for flags in compilations:
        rule = subprocess.run(
            ["clang", "-w", "-M", *flags], capture_output=True, text=True, check=False
        )
        if rule.returncode != 0:
            return None
        for name in shlex.split(rule.stdout.replace("\\\n", " "))[1:]:
            digest.update(Path(name).read_bytes())
    return digest.hexdigest() if compilations else None


def main() -> int:
    passes, command = Path(os.environ["TIDY_PASSES"]), sys.argv[1:]
    key = fingerprint(command)
    if key and (passes / key).exists():
        return 0
    status = subprocess.run(command, check=False).returncode
    if key and status == 0:
        passes.mkdir(parents=True, exist_ok=True)
        (passes / key).touch()
    return status


if __name__ == "__main__":
    sys.exit(main())
