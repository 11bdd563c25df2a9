"""A program as data. rule.Rule and execute.Executor have a method for each kind of step."""

from dataclasses import dataclass
from typing import NamedTuple

MIB = 1 << 20


class Step(NamedTuple):
    action: str
    arguments: dict

    def apply(self, target):
        getattr(target, self.action)(**self.arguments)

    def __repr__(self):
        listed = ", ".join(f"{name}={value}" for name, value in self.arguments.items())
        return f"{self.action}({listed})"


@dataclass(frozen=True)
class Program:
    streams: int  # stream 0 is the default stream
    steps: tuple
    limit: int | None = None
    # These two only matter on the stand-in.
    limit_is_capacity: bool = False  # the driver refuses memory, not the allocator's own limit
    queries_advance: bool = False  # each query of an unfinished event runs some work

    def __str__(self):
        settings = ", ".join(f"{key}={each}" for key, each in vars(self).items() if key != "steps")
        return "\n".join([settings, *(f"{n:4} {step}" for n, step in enumerate(self.steps))])
