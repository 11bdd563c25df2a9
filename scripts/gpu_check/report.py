"""The report: one Markdown file, in which a later run replaces only the parts that it runs."""

import json
import re
from dataclasses import asdict, replace
from pathlib import Path

from machine import CHECKOUT, STANDIN
from results import Result, checks_in, failures_in, tables_in

_DEVICES = {"gpu": "a GPU", "npu": "an NPU"}
# The lines of a log are indented, so none of them can be taken for a mark.
_SECTION = re.compile(r"^<!-- part (\{.*?\}) -->\n(.*?)^<!-- end -->$", re.MULTILINE | re.DOTALL)
_INDENT = "    "
_LINES_AT_EACH_END = 500
_REHEARSAL = (
    "**This is a rehearsal on a stand-in for the driver, and not a run on {}.** What passed on "
    "the stand-in says nothing about hardware, and neither do its times."
)


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    cells = ([" ".join(cell.replace("|", "/").split()) for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)


def _without_paths(text: str) -> str:
    """They often hold the user's name."""
    for path, short in ((CHECKOUT, "."), (Path.home(), "~")):
        if path != path.parent:
            text = re.sub(rf"(?<![\w/]){re.escape(str(path))}(?=/|\s|$)", short, text)
    return text


def _shortened(log: list[str]) -> list[str]:
    """Keeps both ends, and the checks and figures between them."""
    middle = log[_LINES_AT_EACH_END:-_LINES_AT_EACH_END]
    words = ("skipped", "inconclusive", "passed")
    kept = [
        line
        for line in middle
        if line.startswith("| ") or failures_in([line]) or checks_in([line], *words)
    ]
    if len(middle) - len(kept) <= 1:
        return log
    note = f"[{len(middle) - len(kept)} lines are left out]"
    return [*log[:_LINES_AT_EACH_END], note, *kept, *log[-_LINES_AT_EACH_END:]]


def outcome_of(result: Result) -> str:
    is_rehearsed = result.setup["Card"] == STANDIN and result.outcome != "skipped"
    return f"{result.outcome} on the stand-in" if is_rehearsed else result.outcome


def _section(result: Result) -> str:
    facts = {key: value for key, value in asdict(result).items() if key != "log"}
    mark = json.dumps(facts).replace(">", r"\u003e")
    notes = [f"- Failed: {check}\n" for check in failures_in(result.log)]
    notes += [f"- Skipped: {check}\n" for check in checks_in(result.log, "skipped")]
    notes += [f"- Inconclusive: {check}\n" for check in checks_in(result.log, "inconclusive")]
    log = "".join(f"{_INDENT}{line}\n" for line in result.log)
    paragraphs = [
        f"<!-- part {mark} -->\n## {result.part}\n",
        f"**{outcome_of(result).capitalize()}**: {result.summary}\n",
        "".join(notes),
        *tables_in(result.log),
        f"<details><summary>Log</summary>\n\n{log}\n</details>\n" if log else "",
        "<!-- end -->\n",
    ]
    return "\n".join(filter(None, paragraphs))


def _read(text: str, title: str) -> dict[str, Result]:
    """Reports may have been joined with cat. The last result of a part counts."""
    if text and not text.startswith(title):
        raise ValueError("it holds something other than a report of this check")
    results = {}
    for mark, body in _SECTION.findall(text):
        log = [line[len(_INDENT) :] for line in body.split("\n") if line.startswith(_INDENT)]
        try:
            result = Result(**json.loads(mark), log=log)
        except TypeError as error:
            raise ValueError("it was edited, or written by another release") from error
        results[result.part] = result
    return results


class Report:
    def __init__(self, path: Path, kind: str, parts: list[str]) -> None:
        self._path, self._parts = path, parts
        self._title, self._device = f"# tallyheap {kind.upper()} check\n", _DEVICES[kind]
        self._results = _read(path.read_text("utf-8") if path.exists() else "", self._title)
        path.parent.mkdir(parents=True, exist_ok=True)
        self._write()

    def add(self, result: Result) -> None:
        self._results[result.part] = replace(result, log=_shortened(result.log))
        self._write()

    def overview(self) -> str:
        setups = self._setups()
        rows = []
        for part in self._parts:
            if result := self._results.get(part):
                setup = setups.index(result.setup) + 1
                row = [outcome_of(result), str(result.seconds), str(setup), result.summary]
            else:
                row = ["not run", "", "", ""]
            rows.append([part, *row])
        table = _table(["Part", "Outcome", "Seconds", "Setup", "Detail"], rows)
        return f"{self._verdict()}\n\n{table}"

    def _done(self) -> list[Result]:
        return [self._results[part] for part in self._parts if part in self._results]

    def _setups(self) -> list[dict[str, str]]:
        setups: list[dict[str, str]] = []
        for result in self._done():
            if result.setup not in setups:
                setups.append(result.setup)
        return setups

    def _verdict(self) -> str:
        outcomes = [result.outcome for result in self._done()]
        outcomes += ["not run"] * (len(self._parts) - len(outcomes))
        order = ("failed", "hung", "interrupted", "passed", "skipped", "not run")
        counts = ", ".join(f"{outcomes.count(each)} {each}" for each in order if each in outcomes)
        sentences = [f"Of {len(outcomes)} parts: {counts}."]
        if set(outcomes) <= {"skipped", "not run"}:
            sentences.append("Nothing was checked.")
        if len(self._setups()) > 1:
            sentences.append("They did not all run on the same machine, software and source.")
        if any(setup["Card"] == STANDIN for setup in self._setups()):
            sentences.insert(0, _REHEARSAL.format(self._device))
        return " ".join(sentences)

    def _write(self) -> None:
        setups = [
            _table([f"Setup {number}", ""], [list(fact) for fact in setup.items()])
            for number, setup in enumerate(self._setups(), 1)
        ]
        text = "\n".join([self._title, self.overview(), *setups, *map(_section, self._done())])
        draft = self._path.with_name(f"{self._path.name}.draft")
        draft.write_text(_without_paths(text), "utf-8")
        draft.replace(self._path)
