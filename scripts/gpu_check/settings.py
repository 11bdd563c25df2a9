"""What the user asked for. `make` hands its variables over in the environment."""

import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

# With the time to stop a part that hangs, this stays under eight minutes.
DEFAULT_SECONDS = 450


@dataclass(frozen=True)
class Settings:
    kind: str  # gpu or npu
    build: Path
    jobs: int
    parts: list[str]
    report: Path
    seconds: int
    on_standin: bool


def _refuse(reason: str) -> NoReturn:
    print(f"Nothing was checked: {reason}.", file=sys.stderr)
    sys.exit(2)


def _positive(name: str, text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        _refuse(f"{name} must be a whole number above 0, not '{text}'")
    return int(text)


def read_settings(parts_by_kind: Mapping[str, Iterable[str]]) -> Settings:
    kind = " ".join(sys.argv[3:]) or "gpu"
    if len(sys.argv) < 3 or kind not in parts_by_kind:
        _refuse("the usage is scripts/check-gpu BUILD JOBS [gpu|npu]")
    known_parts = list(parts_by_kind[kind])
    parts = os.environ.get("PARTS", "").replace(",", " ").split() or known_parts
    for name in parts:
        if name not in known_parts:
            _refuse(f"no part is named '{name}'. The parts are {', '.join(known_parts)}")
    standin = os.environ.get("STANDIN") or "0"
    if standin not in ("0", "1"):
        _refuse(f"STANDIN must be 0 or 1, not '{standin}'")
    build = Path(sys.argv[1]).resolve()
    report = os.environ.get("REPORT") or build / ("rehearsal.md" if standin == "1" else "report.md")
    return Settings(
        kind=kind,
        build=build,
        jobs=_positive("JOBS", sys.argv[2]),
        parts=list(dict.fromkeys(parts)),
        report=Path(report).resolve(),
        seconds=_positive("PART_SECONDS", os.environ.get("PART_SECONDS") or str(DEFAULT_SECONDS)),
        on_standin=standin == "1",
    )
