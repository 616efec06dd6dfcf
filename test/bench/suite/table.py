"""The table: what was measured, and the targets that it is held to."""

import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from commands import CannotRun, say


def figure(value: float) -> str:
    """To three significant digits, with no exponent."""
    return f"{float(f'{value:.3g}'):,.10g}"


@dataclass
class Row:
    name: str
    unit: str
    values: list[float] = field(default_factory=list)
    aucs: list[float] = field(default_factory=list)
    version: str = ""
    why_not: str = ""
    remark: str = ""
    targets: list[tuple[str, bool | None]] = field(default_factory=list)

    @property
    def median(self) -> float:
        """NaN if there is no value, which makes every target that needs it unknown."""
        return statistics.median(self.values) if self.values else float("nan")

    @property
    def auc(self) -> float:
        return statistics.median(self.aucs) if self.aucs else float("nan")

    @property
    def title(self) -> str:
        return self.name.replace(" {version}", f" {self.version}".rstrip())

    @contextmanager
    def measuring(self) -> Iterator[None]:
        try:
            yield
            say(f"{self.title}: {figure(self.values[-1])} {self.unit}")
        except CannotRun as error:
            self.why_not = str(error)
            say(f"{self.title} cannot run: {error}")

    def at_least(self, bound: float, other: "Row | None" = None, called: str = "") -> None:
        self.hold("≥", bound, other, called)

    def at_most(self, bound: float, other: "Row | None" = None, called: str = "") -> None:
        self.hold("≤", bound, other, called)

    def beside(self, other: "Row", called: str) -> None:
        """A ratio that has no target."""
        if self.values and other.values:
            self.remark = f"{self.median / other.median:.2f}× {called}"

    def never_over(self, bound: float) -> None:
        self.targets.append((f"all ≤ {bound}", max(self.values) <= bound if self.values else None))

    def hold(self, sign: str, bound: float, other: "Row | None", called: str) -> None:
        """Holds the median to a bound, or its ratio to another row's."""
        value = self.median / other.median if other else self.median
        target = f"{sign} {figure(bound)}"
        if value != value:
            self.targets.append((f"{called} {target}".strip(), None))
            return
        met = value >= bound if sign == "≥" else value <= bound
        self.targets.append((f"{value:.2f}× {called}, {target}" if other else target, met))

    def cells(self) -> list[str]:
        outcomes = {True: "met", False: "**missed**", None: "unknown"}
        targets = "; ".join(f"{text}: {outcomes[met]}" for text, met in self.targets)
        if self.why_not:
            reason = "".join(c if c.isalnum() or c == " " else "\\" + c for c in self.why_not)
            targets = f"cannot run: {reason}" if not self.values else f"{targets}; failed: {reason}"
        if not self.values:
            return [self.title, "", "", "", targets]
        spread = f"{figure(min(self.values))} to {figure(max(self.values))}"
        return [
            self.title,
            f"{figure(self.median)} {self.unit}".strip(),
            spread if len(self.values) > 1 else "",
            f"{self.auc:.3f}" if self.aucs else "",
            targets or self.remark,
        ]


class Table:
    def __init__(self) -> None:
        self.groups: dict[str, list[Row]] = {}

    def row(self, group: str, name: str, unit: str = "") -> Row:
        self.groups.setdefault(group, []).append(row := Row(name, unit))
        return row

    def is_met(self) -> bool:
        rows = [row for group in self.groups.values() for row in group]
        return all(not row.why_not and all(met for _, met in row.targets) for row in rows)

    def markdown(self) -> str:
        lines = [["Work", "Median", "Range", "AUC", "Target"], ["---"] * 5]
        for group, rows in self.groups.items():
            lines += [[f"**{group}**", "", "", "", ""], *(row.cells() for row in rows)]
        return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
