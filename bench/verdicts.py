"""A target, and whether a figure meets it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from allocators import OURS
from confidence import Ratio
from report import Table, Value, cell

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
    bound: Figure
    digits: int = 0

    def verdict(self, measured: Measured, bound: float | None) -> str:
        if measured is None or bound is None:
            return "not measured"
        if isinstance(measured, Failure):
            return MISSED
        if isinstance(measured, Ratio):
            if measured.interval is None:
                return "too few runs"
            return "tie" if measured.is_close_to(bound) else self.verdict(measured.median, bound)
        is_met = measured >= bound if self.relation == AT_LEAST else measured <= bound
        return MET if is_met else MISSED

    def text(self, figure: Measured) -> str:
        if isinstance(figure, Failure):
            return figure.reason
        if not isinstance(figure, Ratio):
            return cell(figure, self.digits)
        ends = " to ".join(map(self.text, figure.interval or ()))
        return self.text(figure.median) + (f" ({ends})" if ends else "")

    def row(self) -> list[str]:
        measured, bound = evaluate(self.measured), evaluate(self.bound)
        wanted = f"{self.relation} {self.text(bound)}"
        return [self.label, self.text(measured), wanted, self.verdict(measured, bound)]


def evaluate(figure: Callable[[], Value]) -> Value | None:
    try:
        return figure()
    except KeyError:
        return None


def fixed(value: float) -> Figure:
    return lambda: value


def target_table(name: str, targets: Iterable[Target], subject: str = OURS) -> Table:
    return Table(name, ["Target", subject, "Wanted", "Verdict"], [one.row() for one in targets])
