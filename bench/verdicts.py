"""A target, and whether a figure meets it."""

import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from allocators import OURS
from confidence import Ratio
from report import Table, cell

AT_LEAST, AT_MOST = "at least", "at most"
MET, MISSED = "met", "MISSED"
Figure = Callable[[], float | None]


@dataclass(frozen=True)
class Failure:
    """The work did not finish, which misses any target."""

    reason: str


Measured = float | Ratio | Failure | None


@dataclass
class Target:
    """A figure is None, or raises KeyError, where something that it needs was not measured."""

    label: str
    measured: Callable[[], Measured]
    relation: str
    bound: float
    digits: int = 0

    def figure(self) -> Measured:
        try:
            return self.measured()
        except KeyError:
            return None

    def verdict(self, figure: Measured) -> str:
        if figure is None:
            return "not measured"
        if isinstance(figure, Failure):
            return MISSED
        if isinstance(figure, Ratio):
            if figure.interval is None:
                return "too few runs"
            return "tie" if figure.is_close_to(self.bound) else self.verdict(figure.median)
        is_met = figure >= self.bound if self.relation == AT_LEAST else figure <= self.bound
        return MET if is_met else MISSED

    def text(self, figure: Measured) -> str:
        if isinstance(figure, Failure):
            return figure.reason
        if not isinstance(figure, Ratio):
            return cell(figure, self.digits)
        ends = " to ".join(map(self.text, figure.interval or ()))
        return self.text(figure.median) + (f" ({ends})" if ends else "")

    def row(self, beside: Iterable["Target"] = ()) -> list[str]:
        figures = [target.figure() for target in (self, *beside)]
        wanted = f"{self.relation} {self.bound:,g}"
        return [self.label, *map(self.text, figures), wanted, self.verdict(figures[0])]


def target_table(
    name: str,
    targets: Iterable[Target],
    subject: str = OURS,
    beside: Mapping[str, Iterable[Target]] | None = None,
) -> Table:
    """`beside` has the same targets for other allocators, which are shown but not judged."""
    others = beside or {}
    rows = [own.row(same) for own, *same in zip(targets, *others.values(), strict=True)]
    return Table(name, ["Target", subject, *others, "Wanted", "Verdict"], rows)


def exit_if_missed(table: Table) -> None:
    if missed := [row[0] for row in table.rows if row[-1] == MISSED]:
        sys.exit(f"Missed: {'; '.join(missed)}")
