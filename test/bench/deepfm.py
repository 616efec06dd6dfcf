"""DeepFM on 2 workers and 1 parameter server: Flotilla and PyTorch, in turns, on the same cores.

Flotilla reads text from disk. PyTorch has its batches ready in memory. Exits 1 below the target.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "build/bin"
TARGET = 1.25
PATIENCE_SECONDS = 3600


def run(*command: object) -> str:
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    if result.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{result.stderr}")
    return result.stdout


def measure_flotilla(job: Path, data: Path) -> tuple[float, float, float]:
    """The rate while training, the rate over the whole command, and the AUC."""
    with tempfile.TemporaryDirectory(dir=data) as output:
        start = time.monotonic()
        run(
            *(PROGRAMS / "ms-sched", "launch", job, "--workers=2", "--servers=1"),
            f"--set=data.train={data / 'train.tsv'}",
            f"--set=data.eval={data / 'test.tsv'}",
            "--set=trainer.device=cpu",
            f"--output={output}",
        )
        seconds = time.monotonic() - start
        summary = json.loads((Path(output) / "summary.json").read_text())
    return summary["examples_per_second"], summary["examples"] / seconds, summary["eval"]["auc"]


def measure_peer(script: Path) -> float:
    last_line = run(sys.executable, script, "--mode=ps", "--gemm=onednn").splitlines()[-1]
    return float(json.loads(last_line)["median_samples_per_s"])


def print_row(name: str, rates: list[float], peer_rates: list[float]) -> None:
    median = statistics.median(rates)
    spread = f"{min(rates):,.0f} to {max(rates):,.0f}"
    ratio = f"{median / statistics.median(peer_rates):.2f}" if peer_rates else ""
    print(f"{name:<32}{median:>12,.0f}{spread:>22}{ratio:>8}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000, help="in the generated log")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--job", type=Path, default=ROOT / "configs/criteo.yaml")
    parser.add_argument("--peer", type=Path, default=ROOT.parent / "shared/peers/torch_deepfm.py")
    arguments = parser.parse_args()
    has_peer = arguments.peer.exists()
    if not has_peer:
        print(f"PyTorch is left out: there is no {arguments.peer}", file=sys.stderr)

    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder)
        run(PROGRAMS / "worker", "generate", data / "train.tsv", f"--rows={arguments.rows}")
        run(PROGRAMS / "worker", "generate", data / "test.tsv", "--rows=20000", "--seed=2")
        for _ in range(arguments.rounds):
            ours.append(measure_flotilla(arguments.job, data))
            if has_peer:
                theirs.append(measure_peer(arguments.peer))

    training, whole, aucs = (list(column) for column in zip(*ours, strict=True))
    print(f"{'':<32}{'examples/s':>12}{'range':>22}{'ratio':>8}")
    if theirs:
        print_row("PyTorch RPC parameter server", theirs, theirs)
    print_row("Flotilla, while training", training, theirs)
    print_row("Flotilla, whole command", whole, theirs)
    print(f"Flotilla's AUC: {statistics.median(aucs):.4f}. The target ratio is {TARGET}.")
    return int(has_peer and statistics.median(whole) < TARGET * statistics.median(theirs))


if __name__ == "__main__":
    sys.exit(main())
