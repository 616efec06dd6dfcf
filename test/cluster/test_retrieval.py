"""The two-tower model: its vectors, and its recall against NumPy's."""

import json
import random

import numpy as np
import pytest
from harness import sets


def write_pairs(host, name, count, seed):
    """A user mostly takes items of its own kind."""
    draw = random.Random(seed)
    users = [draw.randrange(40) for _ in range(count)]
    rows = [[f"u{user}", f"i{user % 5 + 5 * draw.randrange(12)}"] for user in users]
    host.write_rows(name, rows, ["user", "item"])
    return rows


@pytest.fixture
def job(host):
    write_pairs(host, "train.csv", 4000, 0)
    return host.write_yaml(
        data={
            "train": "train.csv",
            "eval": "test.csv",
            "label": {"implicit": True},
            "sparse": ["user", "item"],
        },
        model={"preset": "two_tower", "item": ["item"], "hidden": []},
        optimizer={"learning_rate": 0.01},
        trainer={"lanes": 3, "batch_size": 32, "epochs": 2},
        evaluation={"recall_at": 7},
    )


def vectors(host, model, file, layer):
    return np.loadtxt(host.run("worker", "predict", model, file, "--layer", layer).splitlines())


def test_recall_is_that_of_the_vectors_that_predict_prints(host, job):
    rows = write_pairs(host, "test.csv", 500, 1)
    result = host.train(job, workers=2)
    items = sorted({item for _, item in rows})
    host.write_rows("items.csv", [[item] for item in items], ["item"])
    host.write_rows("users.csv", [[user] for user, _ in rows], ["user"])
    scores = (
        vectors(host, result["model"], "users.csv", "query")
        @ vectors(host, result["model"], "items.csv", "item").T
    )
    own = scores[range(len(rows)), [items.index(item) for _, item in rows]]
    assert result["eval"]["recall"] == pytest.approx(
        np.mean((scores > own[:, None]).sum(1) < 7), abs=0.003
    )
    assert result["eval"]["recall"] > 0.5  # Chance gives 7 of 60.
    np.testing.assert_allclose(
        np.loadtxt(host.run("worker", "predict", result["model"], "test.csv").split()),
        own / 0.1,
        atol=1e-4,
    )
    assert (
        json.loads(host.run("worker", "evaluate", result["model"], "test.csv"))["recall"]
        == result["eval"]["recall"]
    )
    alone = host.train(job)
    assert (alone["model_digest"], alone["eval"]) == (result["model_digest"], result["eval"])
    host.start("worker", "predict", result["model"], "users.csv").ends(2, "item")
    host.start("worker", "predict", result["model"], "users.csv", "--layer=querry").ends(
        2, "did you mean 'query'"
    )


def test_items_that_all_tie_are_not_recalled(host, job):
    host.write_rows("test.csv", [[f"u{n % 40}", f"new{n}"] for n in range(300)], ["user", "item"])
    assert host.train(job, *sets("model.hidden=[32]"))["eval"]["recall"] == 0


def test_a_sample_too_thin_for_k_gives_no_figure(host, job):
    host.write_rows("test.csv", [[f"u{n % 40}", f"i{n}"] for n in range(4000)], ["user", "item"])
    wide = sets("model.embedding_dim=1024", "trainer.epochs=1")
    host.start("worker", job, *wide).ends(0, "raise evaluation.recall_at to")
    assert "recall" in host.train(job, *wide, *sets("evaluation.recall_at=50"))["eval"]


def test_a_large_evaluation_is_sampled_alike_on_any_cluster(host, job):
    write_pairs(host, "test.csv", 10_000, 1)
    short = sets("trainer.epochs=1")
    assert host.train(job, *short)["eval"] == host.train(job, *short, workers=3)["eval"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("model={preset: dnn, item: null}", "only a retrieval model learns from positives alone"),
        ("model.item=[user, item]", "no feature for the query"),
        ("model.item=[itme]", "did you mean 'item'"),
        ("evaluation.slices=[user]", "measured only as a whole"),
    ],
)
def test_mistakes_are_named(host, job, change, words):
    host.start("worker", job, *sets(change)).ends(2, words)
