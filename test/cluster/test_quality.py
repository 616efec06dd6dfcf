"""The presets learn from public data."""

import csv
import random
from collections import Counter, defaultdict, deque
from pathlib import Path

import pytest
from harness import ROOT, sets, shared
from nets import strategy

pytestmark = pytest.mark.unsanitized
CONFIGS = ROOT / "configs"


def ratings():
    with shared("data/ml-latest-small/ratings.csv").open() as file:
        return sorted(csv.DictReader(file), key=lambda row: int(row["timestamp"]))


def split(host, rows, header):
    random.Random(0).shuffle(rows)
    host.write_rows("train.csv", rows[len(rows) // 5 :], header)
    host.write_rows("test.csv", rows[: len(rows) // 5], header)
    return sets("data={train: train.csv, eval: test.csv, holdout: null}")


def test_din_gains_from_histories(host):
    rows, liked = [], defaultdict(lambda: deque(maxlen=20))
    for row in ratings():
        user, item, label = row["userId"], row["movieId"], float(row["rating"]) >= 4
        rows.append([int(label), user, item, " ".join(liked[user])])
        liked[user].extend([item] * label)
    job = [CONFIGS / "din.yaml", *split(host, rows, ["liked", "user", "item", "history"])]
    without = sets(
        "data={sparse: [user, item], features: null}",
        "model={preset: dnn, tables: null, attention: null}",
    )
    ours, plain = (host.train(*job, *more)["eval"]["auc"] for more in ([], without))
    print(f"AUC {ours:.4f} with histories, and {plain:.4f} without")
    assert ours > plain


def test_two_towers_beat_popularity(host):
    rows = [[row["userId"], row["movieId"], row["rating"]] for row in ratings()]
    recall = host.train(
        CONFIGS / "two_tower.yaml", *split(host, rows, ["userId", "movieId", "rating"])
    )["eval"]["recall"]
    held, kept = (
        [item for _, item, stars in part if float(stars) >= 4]
        for part in (rows[: len(rows) // 5], rows[len(rows) // 5 :])
    )
    popular = {item for item, _ in Counter(kept).most_common(50)}
    baseline = sum(item in popular for item in held) / len(held)
    print(f"recall at 50: {recall:.4f}, and {baseline:.4f} by popularity")
    assert recall > 1.1 * baseline


@pytest.mark.slow
def test_the_resnet_learns_fashion_mnist_with_less_traffic_too(host):
    if not Path("/usr/share/datasets/fashion-mnist").exists():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    found = []
    for fields in {}, {"dgc": True}, {"localsgd": True}:
        output = f"out-{len(found)}"
        arguments = CONFIGS / "resnet.yaml", *strategy(**fields), "--workers=2", "--output", output
        host.start("ms-sched", "launch", *arguments).ends(within=1800)
        found.append(host.summary(output)["eval"]["accuracy"])
    print("accuracy plain, with dgc and with localsgd:", found)
    assert found[0] >= 0.91 and min(found) >= found[0] - 0.01
