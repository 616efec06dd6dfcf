"""DeepFM from end to end: Flotilla, the peers and the limit, in turns."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from cluster import SMALL_LAYERS, SYNCHRONOUS, Job, Outcome, train
from commands import generated_log, need_own_network, part, peer
from table import Row, Table

LARGE, SMALL = "Hidden layers 400, 400, 400", "Hidden layers 64, 32"
FLOPS_PER_EXAMPLE = 6 * (429 * 400 + 400 * 400 + 400 * 400 + 400)
ENOUGH = 0.75  # Of the limit. It stands in for a ratio over a peer that would need more.
AUC_MARGIN = 0.01
TEST_ROWS = 50_000


class Contest:
    def __init__(self, table: Table, folder: Path, rows: int) -> None:
        self.table, self.folder = table, folder
        self.logs = generated_log(folder, rows), generated_log(folder, TEST_ROWS, seed=2)
        self.turns: list[tuple[Row, Callable[[Row], None]]] = []
        self.outcomes: dict[str, Outcome] = {}

    def enter(self, group: str, name: str, turn: Callable[[Row], None]) -> Row:
        self.turns.append((row := self.table.row(group, name, "examples/s"), turn))
        return row

    def flotilla(self, group: str, name: str, *changes: str, servers: int = 1) -> Row:
        layers = [SMALL_LAYERS] if group == SMALL else []
        job = Job(self.logs[0], [f"data.eval={self.logs[1]}", *layers, *changes], servers=servers)

        def turn(row: Row) -> None:
            outcome = self.outcomes[f"{group}, {name}"] = train(job)
            row.values.append(outcome.summary["examples"] / outcome.seconds)
            row.aucs.append(outcome.summary["eval"]["auc"])

        return self.enter(group, f"Flotilla, {name}", turn)

    def rival(self, group: str, name: str, library: str, *arguments: str) -> Row:
        def turn(row: Row) -> None:
            if library != "torch":
                need_own_network("its servers listen on every address")
            layers = ["--hidden", "64", "32"] if group == SMALL else []
            folder = arrays(self.folder, *self.logs)
            report = peer(library, f"{library}_deepfm.py", folder, *arguments, *layers)
            row.version = report["version"]
            row.values.append(report["examples_per_second"])
            row.aucs.append(report["auc"])

        return self.enter(group, name, turn)

    def clusters(self, group: str) -> list[Row]:
        rival = partial(self.rival, group)
        return [
            rival("PyTorch {version}, RPC parameter server", "torch", "--mode=ps"),
            rival("PyTorch {version}, data parallel over Gloo", "torch", "--mode=ddp"),
            rival("TensorFlow {version}, ParameterServerStrategy", "tensorflow"),
            rival("Paddle {version}, Fleet's parameter server", "paddle"),
        ]

    def run(self, rounds: int) -> None:
        for _ in range(rounds):
            for row, turn in self.turns:
                if not row.why_not:
                    with row.measuring():
                        turn(row)


@cache
def arrays(folder: Path, train_log: Path, test_log: Path) -> Path:
    peer("torch", "clicks.py", train_log, test_log, folder / "arrays")
    return folder / "arrays"


def measure_limit(row: Row) -> None:
    row.values.append(part("products")["flops"] / FLOPS_PER_EXAMPLE)


def fastest(rows: list[Row]) -> Row:
    """One that could not run may be the fastest, and so makes the target unknown."""
    return max(rows, key=lambda row: row.median if row.values else float("inf"))


def hold_quality(ours: Row, peers: list[Row]) -> None:
    aucs = [row.auc for row in peers if row.aucs]
    is_near = ours.auc >= max(aucs) - AUC_MARGIN if aucs and ours.aucs else None
    ours.targets.append((f"AUC within {AUC_MARGIN} of the best", is_near))


def hold_to_peer(ours: Row, ratio: float, theirs: Row, called: str, limit: Row) -> None:
    if ratio * theirs.median > ENOUGH * limit.median:
        lead = f"{ours.median / theirs.median:.2f}× {called}"
        text = f"{lead}, ≥ {ratio} or {ENOUGH} of the limit"
        ours.targets.append((text, ours.median >= ENOUGH * limit.median))
    else:
        ours.at_least(ratio, theirs, called)


def measure(table: Table, folder: Path, rows: int, rounds: int) -> dict[str, Outcome]:
    contest = Contest(table, folder, rows)
    limit = contest.enter(LARGE, "Limit: oneDNN's products alone", measure_limit)
    asynchronous = contest.flotilla(LARGE, "asynchronous")
    synchronous = contest.flotilla(LARGE, "synchronous", *SYNCHRONOUS)
    collective = contest.flotilla(
        LARGE, "collective", *SYNCHRONOUS, "strategy.mode=collective", servers=0
    )
    single = contest.rival(LARGE, "PyTorch {version}, one process", "torch")
    rpc, ddp, tensorflow, paddle = contest.clusters(LARGE)
    small = contest.flotilla(SMALL, "asynchronous")
    small_clusters = contest.clusters(SMALL)
    contest.run(rounds)

    asynchronous.at_least(0.65, limit, "the limit")
    hold_to_peer(asynchronous, 2.5, fastest([rpc, ddp]), "PyTorch's clusters", limit)
    hold_to_peer(asynchronous, 2.5, tensorflow, "TensorFlow", limit)
    asynchronous.at_least(1, paddle, "Paddle")
    for row in synchronous, collective:
        row.at_least(0.55, limit, "the limit")
        hold_to_peer(row, 1.75, single, "PyTorch alone", limit)
    small.at_least(3, fastest(small_clusters), "the best peer")
    for row in asynchronous, synchronous, collective:
        hold_quality(row, [single, rpc, ddp, tensorflow, paddle])
    hold_quality(small, small_clusters)
    return contest.outcomes
