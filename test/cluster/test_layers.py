"""What users' own layers compute, and the mistakes in them that are refused."""

import json

import numpy as np
import pytest
from harness import sets
from nets import weights_of

IMAGES = [
    {"name": "both", "type": "reshape", "input": "dense_input", "shape": [2, 1, 2]},
    {"name": "second", "type": "slice", "first": 1},
    {"name": "joined", "type": "concat", "input": ["second", "both"]},
    {"type": "dense"},
]
NORM = {"name": "norm", "type": "batch_norm", "input": "dense_input"}
USER, ITEM = ({"name": x, "type": "embedding", "columns": [x]} for x in ("user", "item"))


def layers(*own):
    return ["--set", f"model.layers={json.dumps(own)}"]


@pytest.fixture
def job(host):
    """Four dense columns, with a mean of 3 and a variance of 4. No batch of 12 lanes is short."""
    values = np.random.default_rng(0).normal(3, 2, (12 * 32 * 52, 4)).round(3).tolist()
    rows = [[n % 2, n % 7, n % 5, *row] for n, row in enumerate(values)]
    host.write_rows("train.csv", rows, ["label", "user", "item", *"abcd"])
    return host.write_yaml(
        data={
            "train": "train.csv",
            "dense": list("abcd"),
            "dense_transform": "none",
            "sparse": ["user", "item"],
        },
        trainer={"device": "cpu", "lanes": 1, "batch_size": 32},
    )


def test_images_are_joined_and_sliced_by_channel(host, job):
    model = host.train(job, *layers(*IMAGES), *sets("data.sparse=[]"))["model"]
    host.write_rows("one.csv", [[1, 2, 3, 4]], list("abcd"))
    printed = host.run("worker", "predict", model, "one.csv", "--layer=joined")
    assert printed.split() == ["2", "1", "2", "4", "3", "4"]


@pytest.mark.parametrize(
    ("uses", "momentum", "changes"),
    [
        (1, 0.3, ["strategy={mode: ps, sync: false}", "trainer={lanes: 12, thread_num: 12}"]),
        (3, 0.9, []),
        (3, 0.3, ["strategy={mode: ps, sync: false}"]),
    ],
)
def test_running_figures_settle_when_stale_or_shared(host, job, uses, momentum, changes):
    first = NORM | {"momentum": momentum}
    norms = [first, *(first | {"name": f"n{n}", "shares": "norm"} for n in range(1, uses))]
    joined = {"type": "concat", "input": [each["name"] for each in norms]}
    own = layers(*norms, joined, {"type": "dense"})
    weights = weights_of(host.train(job, *own, *sets("data.sparse=[]", *changes)))
    assert weights["norm.running_mean"].mean() == pytest.approx(3, abs=0.6)
    assert weights["norm.running_var"].mean() == pytest.approx(4, abs=1.5)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (layers({"type": "fc"}), "did you mean 'dense'"),
        (layers({"type": "embedding", "input": "user"}), "list sparse columns in `columns`"),
        (layers({"type": "dense", "activation": "relu"}), "no score could be below 0.5"),
        (layers({"type": "dense", "head": "label"}, {"type": "dense"}), "it would read the head"),
        (layers(USER, ITEM | {"shares": "user"}), "nothing is shared"),
        (
            layers(USER, ITEM, {"type": "retrieval", "input": ["item", "user"], "column": "item"}),
            "the candidate does not depend on 'item'",
        ),
        (
            layers(ITEM, {"type": "retrieval", "input": ["item", "item"], "column": "item"}),
            "the query depends on 'item'",
        ),
        (
            layers(
                IMAGES[0],
                {"type": "avg_pool", "size": 1, "stride": 2, "name": "small"},
                {"type": "concat", "input": ["small", "both"]},
            ),
            "its images differ in size",
        ),
        (
            [*layers(NORM, {"type": "dense"}), *sets("trainer.batch_size=1", "data.sparse=[]")],
            "'norm' compares the rows of a batch, which has one",
        ),
        (sets("model={preset: resnet, image: [3, 3, 1]}"), "holds 9 values, and data.dense 4"),
        (
            sets("model={preset: resnet, image: [1, 5, 5]}", "data.dense=[p1..p25]"),
            "write [5, 5, 1]",
        ),
    ],
)
def test_mistakes_are_named(host, job, arguments, words):
    host.start("ms-sched", "check", "--no-data", job, *arguments).ends(2, words)
