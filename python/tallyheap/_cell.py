"""The cell magic `%%tallyheap`."""

from __future__ import annotations

import ast
import os
import re
import shlex
import sys
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic_arguments import MagicArgumentParser
from IPython.display import display

from tallyheap import answers
from tallyheap._analysis import ask
from tallyheap._library import Error
from tallyheap._recording import Recording, record
from tallyheap._watching import NOTHING_SEEN, FrameworkWatcher, scratch_trace


def _parse(line: str) -> Any:
    parser = MagicArgumentParser(prog="%%tallyheap")  # type: ignore[no-untyped-call]
    parser.add_argument("--record")
    parser.add_argument("--device")
    parser.add_argument("--top", type=int)
    try:
        options = parser.parse_args(shlex.split(line))
    except ValueError as error:
        raise UsageError(str(error)) from None
    if options.top is not None and options.top < 1:
        raise UsageError(f"--top must be at least 1, not {options.top}")
    return options


class CellMagic:
    def __init__(self, shell: Any) -> None:
        self._shell = shell

    def run(self, line: str, cell: str) -> Any:
        """Records the cell, and shows the report of each device on which it allocated.

        %%tallyheap [--record FILE] [--device DEVICE] [--top N]

        --record FILE    Keep the trace
        --device DEVICE  Show this device alone
        --top N          Rows in each table of the text
        """
        options = _parse(line)
        body, last = self._compile(cell)
        with scratch_trace() as scratch, FrameworkWatcher() as watcher:
            try:
                recording = record(os.path.expanduser(options.record or scratch))
            except Error as error:
                raise UsageError(f"the cell was not run: {error}") from None
            try:
                with recording:
                    exec(body, self._shell.user_global_ns, self._shell.user_ns)
                    return eval(last, self._shell.user_global_ns, self._shell.user_ns)
            finally:
                if watcher.problem:
                    print(watcher.problem, file=sys.stderr)
                # The cell's own exception, or its value, matters more than a report that failed.
                try:
                    self._show(recording, options, os.path.dirname(body.co_filename))
                except Error as error:
                    print(f"tallyheap: {error}", file=sys.stderr)

    def _compile(self, cell: str) -> tuple[Any, Any]:
        """The statements, and the closing expression whose value the cell shows."""
        compiler = self._shell.compile
        # Lines keep the numbers that they have in the notebook, below the magic's own.
        blank_lines = cell[: len(cell) - len(cell.lstrip())].count("\n")
        source = "\n" * (1 + blank_lines) + self._shell.transform_cell(cell)
        # IPython 9 counts a cell before it runs, and 8 afterwards. Its history does neither.
        number = len(self._shell.history_manager.input_hist_raw) - 1
        name = compiler.cache(source, number, raw_code=source)
        tree = self._shell.transform_ast(compiler.ast_parse(source, filename=name))
        last: Any = ast.parse("None", mode="eval")
        if tree.body and isinstance(tree.body[-1], ast.Expr):
            last = ast.Expression(tree.body.pop().value)
        return compiler(tree, name, "exec"), compiler(last, name, "eval")

    def _name_cells(self, text: str, folder: str) -> str:
        """A kernel calls each cell's code by a hash, in one folder. The user knows its number."""
        # Before IPython 8.5 there is no way to ask.
        label_of = getattr(self._shell.compile, "format_code_name", lambda _: None)

        def name(found: re.Match[str]) -> str:
            label = label_of(os.path.join(folder, found[1]))
            return str(label[1]) if label else found[0]

        return re.sub(rf"(?:{re.escape(folder)}/)?\b(\d+\.py)\b", name, text)

    def _show(self, recording: Recording, options: Any, folder: str) -> None:
        added = ask(["report", "--added"], [recording])["devices"]
        if not added:
            print(NOTHING_SEEN, file=sys.stderr)
        for device in [options.device] if options.device else [each["name"] for each in added]:
            document = ask(["report"], [recording], device, options.top)
            for key in ("text", "page"):
                if not options.record:
                    document[key] = document[key].replace(str(recording.path), "This cell")
                document[key] = self._name_cells(document[key], folder)
            display(answers._build(answers.Report, document))  # type: ignore[no-untyped-call]
