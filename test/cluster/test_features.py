"""Declared features against NumPy, and the same in training and prediction."""

import json
import random
from datetime import UTC, datetime

import numpy as np
import pytest
import yaml
from harness import clicks, sets
from safetensors.numpy import load_file
from tables import id_of, ids, previewed

MASK = 2**64 - 1


def draw(seed, counter):
    def mix(x):
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
        x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
        return x ^ x >> 31

    return mix((mix(seed) + (counter + 1) * 0x9E3779B97F4A7C15) & MASK)


def one_row(host, cells, kind, keys, **data):
    host.write("f", "\t".join(["label", *cells]) + "\n" + "\t".join(["1", *cells.values()]) + "\n")
    return previewed(
        host, {"train": "f", kind: "f", "features": {"f": keys}, "dense_transform": "none"} | data
    )[0]["f"]


def weighted(**weights):
    return [(id_of(word), pytest.approx(weight, 1e-5)) for word, weight in weights.items()]


SPARSE = [
    ({"f": "a| b||c"}, {"separator": "|"}, ids(*"abc")),
    ({"f": "['a', 'b']"}, {"separator": ",", "pooling": "mean"}, weighted(a=0.5, b=0.5)),
    (
        {"f": "a:3  b:4"},
        {"separator": "space", "weight_separator": ":", "pooling": "sqrtn"},
        weighted(a=0.6, b=0.8),
    ),
    (
        {"f": "a,b", "w": "1,3"},
        {"separator": ",", "weights": "w", "pooling": "mean"},
        weighted(a=0.25, b=0.75),
    ),
    ({"f": "a b c"}, {"separator": " ", "length": 2}, ids(*"bc")),
    ({"f": "a b c"}, {"separator": " ", "length": 2, "keep": "first"}, ids(*"ab")),
    ({"f": "-1 0"}, {"separator": " ", "missing": [0]}, ids(-1)),
    ({"f": f"-1 {2**63 + 5}"}, {"separator": " ", "hash": False}, [(MASK, 1), (2**63 + 5, 1)]),
    ({"f": "a"}, {"hash_size": 1000}, [(id_of("a") % 1000, 1)]),
    ({"age": "30"}, {"column": "age", "boundaries": [18, 30, 65]}, ids(2)),
    ({"a": "x", "b": "y"}, {"cross": ["a", "b"]}, [(draw(id_of("x"), id_of("y")), 1)]),
    ({"a": "x", "b": ""}, {"cross": ["a", "b"]}, []),
]
DENSE = [
    ({"f": "[1, 2.5, NA]"}, {"width": 3, "scale": 2}, [2, 5, 0]),
    ({"f": ""}, {"width": 2}, [0, 0]),
    ({"f": "9"}, {"transform": "log"}, pytest.approx(np.log(10), 1e-5)),
    ({"f": "9"}, {"transform": "standardize", "mean": 5, "deviation": 2}, 2),
    ({"f": "9"}, {"boundaries": [0, 10]}, [0, 1, 0]),
]


def test_each_key_of_a_feature(host):
    for kind, cases in (("sparse", SPARSE), ("dense", DENSE)):
        for cells, keys, expected in cases:
            assert one_row(host, cells, kind, keys) == expected, keys


def test_parts_of_a_time(host):
    time = datetime(2024, 3, 3, 7, 45, tzinfo=UTC)
    parts = {
        "minute": 45,
        "hour": 7,
        "weekday": 6,
        "hour_of_week": 151,
        "day": 3,
        "day_of_year": 63,
        "month": 3,
        "year": 2024,
    }
    spellings = [
        time.isoformat(),
        "2024-03-03 08:45:10.5+01:00",
        "2024/03/03 07:45",
        int(time.timestamp()),
        int(time.timestamp()) * 10**6,
    ]
    host.write_rows("f", [[1, text] for text in spellings], ("label", "t"))
    data = {
        "train": "f",
        "sparse": list(parts),
        "features": {part: {"column": "t", "time": part} for part in parts},
    }
    assert (
        previewed(host, data)
        == [{"label": 1} | {part: ids(value) for part, value in parts.items()}] * 5
    )
    host.write_rows("f", [[1, 24030307]], ("label", "t"))
    assert previewed(host, data | {"time_format": "%y%m%d%H"})[0]["hour_of_week"] == ids(151)
    host.start("worker", "preview", "preview.yaml", *sets("data.time_format=null")).ends(
        2, "give its form in data.time_format"
    )


@pytest.mark.parametrize(
    ("assignment", "cause"),
    [
        ("data.features.usr.length=2", "did you mean 'user'?"),
        ("data.features.price.pooling=mean", "for a feature in data.sparse"),
        ("data.features.user.pooling=none", "set `length`"),
        ("data.features.user.boundaries=[2, 1]", "must rise"),
        ("data.features.user.column=label", "is the label"),
        ("data.features.user.hash=false", "train.csv:"),
        ("data.features.price.width=2", "its `width` in data.features is 2"),
        ("data.holdout_by=price", "say which rows to keep back"),
        ("data.time_format='%Y'", "no feature has `time`"),
        ("data={labels: [label, l2], keep_negatives: 0.5}", "needs one binary label"),
        ("model.dims.price=4", "'price' is not in data.sparse"),
        ("evaluation.patience=2", "only with `every_steps`"),
        ("evaluation={every_steps: 2, metric: group_auc}", "set evaluation.group_by"),
        ("evaluation.slices=[nothing]", "no column 'nothing', which evaluation.slices names"),
    ],
)
def test_a_wrong_declaration(host, assignment, cause):
    host.start("worker", host.write_job(), *sets(assignment)).ends(2, cause)


def write_rich_job(host):
    chance = random.Random(1)
    rows = []
    for label, price, user, item in clicks(1200):
        tags = {
            f"t{chance.randrange(9)}": chance.choice([0.5, 1, 2])
            for _ in range(chance.randrange(4))
        }
        past = [f"i{chance.randrange(30)}" for _ in range(chance.randrange(6))]
        stars = price / 20 if label else None
        rows.append(
            {
                "label": label,
                "stars": stars,
                "w": 1 + price % 3,
                "price": price,
                "user": user,
                "item": item,
                "tags": tags,
                "past": past,
            }
        )
    features = {
        "tags": {"pooling": "sqrtn"},
        "past": {"pooling": "none", "length": 3},
        "price": {"transform": "standardize"},
    }
    labels = ["label", {"column": "stars", "loss": "regression", "weight": 0.1, "optional": True}]
    data = {
        "train": host.write("f", "\n".join(map(json.dumps, rows))),
        "eval": "f",
        "labels": labels,
        "weight": "w",
        "dense": "price",
    }
    data |= {"sparse": ["user", "item", "tags", "past"], "features": features}
    model = {
        "tables": {"items": ["item", "past"]},
        "dims": {"user": 3, "tags": 3},
        "embedding_dim": 5,
        "hidden": [8],
    }
    trainer = {"lanes": 3, "batch_size": 20, "shuffle": False}
    return rows, host.write_yaml(
        data=data, model=model, trainer=trainer, optimizer={"type": "sgd", "learning_rate": 0.1}
    )


def table_of(model, name, parameter):
    part = load_file(model / "tables-0.safetensors")
    return dict(zip(part[f"ids:{name}"].tolist(), part[parameter], strict=True))


def test_a_step_on_lists_weights_and_two_labels_is_numpys(host):
    rows, job = write_rich_job(host)
    once = sets(
        "model={preset: lr, dims: null, embedding_dim: null, hidden: null}",
        "trainer.batch_size=400",
    )
    model = host.train(
        job, *once, *sets("parameters=[{name: '*', initializer: {type: constant, scale: 0}}]")
    )["model"]
    prices = np.array([row["price"] for row in rows])
    expected = {name: {} for name in ("tags", "items")}
    slope = np.zeros(2)
    for row in rows:
        step = (
            0.1
            * row["w"]
            * np.array([row["label"] - 0.5, 0.1 * 2 * (row["stars"] or 0)])
            / len(rows)
        )
        slope += step * (row["price"] - prices.mean()) / prices.std()
        norm = np.linalg.norm(list(row["tags"].values()))
        cells = [("tags", tag, weight / norm) for tag, weight in row["tags"].items()]
        for table, word, weight in cells + [
            ("items", item, 1) for item in [row["item"], *row["past"][-3:]]
        ]:
            expected[table][id_of(word)] = expected[table].get(id_of(word), 0) + weight * step
    for name, vectors in expected.items():
        actual = table_of(model, name, f"linear.{name}")
        assert actual.keys() == vectors.keys()
        np.testing.assert_allclose(
            [actual[key] for key in vectors], list(vectors.values()), atol=1e-7
        )
    np.testing.assert_allclose(
        load_file(model / "dense.safetensors")["dense_linear.weight"][:, 0], slope, atol=1e-7
    )


@pytest.mark.concurrent
def test_rich_features_on_any_cluster(host):
    _, job = write_rich_job(host)
    alone = host.train(job)
    spread = host.train(job, *sets("strategy={mode: ps, sync: true}"), workers=3, servers=2)
    assert (spread["model_digest"], spread["eval"]) == (alone["model_digest"], alone["eval"])
    assert len(next(iter(table_of(alone["model"], "user", "embedding_3.user").values()))) == 3
    again = json.loads(host.run("worker", "evaluate", alone["model"], "f"))
    assert again["tasks"]["stars"] == pytest.approx(alone["eval"]["tasks"]["stars"], 1e-5)
    checked = host.write("checked.yaml", host.run("ms-sched", "check", job))
    assert host.train(checked)["model_digest"] == alone["model_digest"]
    assert (
        host.train(job, *sets("strategy={mode: ps, async_k_step: 3}"), workers=2)["eval"]["auc"]
        > 0.55
    )


@pytest.mark.parametrize("host_tables", ["false", "true"])
def test_rich_features_on_a_gpu(host, host_tables):
    _, job = write_rich_job(host)
    on_cpu = host.run("worker", "predict", host.train(job)["model"], "f")
    host.use_stand_in()
    result = host.train(job, *sets(f"trainer={{device: cuda, host_tables: {host_tables}}}"))
    on_gpu = host.run("worker", "predict", result["model"], "f")
    np.testing.assert_allclose(
        np.array(on_gpu.split(), float), np.array(on_cpu.split(), float), atol=1e-4
    )
    again = json.loads(host.run("worker", "evaluate", result["model"], "f"))
    assert result["eval"]["logloss"] == pytest.approx(again["logloss"], 1e-5)


def test_a_history_keeps_its_order_and_its_newest_place(host):
    host.write("f", "label;past\n" + "1;a b\n0;b a\n" * 50)
    data = {
        "train": "f",
        "sparse": "past",
        "features": {"past": {"separator": " ", "pooling": "none", "length": 3}},
    }
    job = host.write_yaml(
        data=data,
        model={"preset": "dnn"},
        trainer={"epochs": 40},
        optimizer={"learning_rate": 0.02},
    )
    asked = host.write("g", "x;past\n;a b\n;b a\n;new a b\n;a b new a b\n")
    scores = [
        float(line)
        for line in host.run("worker", "predict", host.train(job)["model"], asked).split()
    ]
    assert scores[0] > 0.9 and scores[1] < 0.1 and scores[0] == scores[2] == scores[3]


def stored_features(result):
    return yaml.safe_load((result["model"] / "job.yaml").read_text())["data"]["features"]


def test_fitted_numbers_are_the_datas_and_stay_with_the_model(host):
    prices = np.random.default_rng(1).lognormal(3, 1, 2000).round(4)
    rows = [
        [label, price, user, item]
        for (label, _, user, item), price in zip(clicks(2000), prices, strict=True)
    ]
    job = host.write_job(
        data={
            "train": "parts",
            "dense_transform": "standardize",
            "sparse": ["user", "level"],
            "features": {"level": {"column": "price", "quantiles": 4}},
        }
    )
    host.write_rows("parts/a", rows[:1500])
    host.write_rows("parts/b", rows[1500:])
    result = host.train(job, workers=2)
    fitted = stored_features(result)
    assert (fitted["price"]["mean"], fitted["price"]["deviation"]) == (
        pytest.approx([prices.mean()]),
        pytest.approx([prices.std()]),
    )
    assert (
        fitted["level"]["boundaries"]
        == np.quantile(prices, [0.25, 0.5, 0.75], method="higher").tolist()
    )
    assert host.train(job)["model_digest"] == result["model_digest"]
    assert json.loads(host.run("worker", "evaluate", result["model"], "test.csv"))[
        "auc"
    ] == pytest.approx(result["eval"]["auc"], abs=1e-5)
    assert (
        stored_features(
            host.train(job, *sets("data.train=train.csv", f"trainer.init_from={result['model']}"))
        )
        == fitted
    )
    host.start(
        "worker", "predict", result["model"], "test.csv", *sets("data.features.price.mean=0")
    ).ends(2, "its weights need that")
    assert (
        len(
            stored_features(host.train(job, *sets("data.dense_transform=buckets")))["price"][
                "boundaries"
            ]
        )
        == 15
    )


def test_a_large_sample_does_not_depend_on_the_cluster(host):
    for part in range(2):
        host.write(
            f"parts/{part}",
            "label,v\n" + "".join(f"{n % 2},{n * (part + 1)}\n" for n in range(150_000)),
        )
    job = host.write_yaml(
        data={"train": "parts", "dense": "v", "dense_transform": "standardize"},
        model={"preset": "lr"},
        trainer={"lanes": 2, "batch_size": 8192},
    )
    fitted = stored_features(host.train(job))
    assert fitted == stored_features(host.train(job, workers=2, servers=0))
    assert fitted["v"]["mean"] == pytest.approx([112_500], 0.01)


def test_scores_are_calibrated_when_negatives_are_dropped(host):
    chance = random.Random(1)
    rows = [[int(chance.random() < 0.02 * (1 + n % 4)), 0, f"u{n % 4}", "i"] for n in range(60_000)]
    job = host.write_job(
        data={"eval": None, "holdout": 0.3, "keep_negatives": 0.1},
        model={"preset": "lr"},
        trainer={"batch_size": 64, "epochs": 8},
    )
    host.write_rows("train.csv", rows)
    result = host.train(job)
    assert result["examples"] / 8 == pytest.approx(42_000 * (0.05 + 0.95 * 0.1), 0.05)
    assert result["steps"] == 8 * -(-result["examples"] // 8 // 256)
    assert result["eval"]["examples"] == pytest.approx(18_000, 0.03)
    assert result["eval"]["calibration"] == pytest.approx(1, abs=0.12)
    scores = np.array(
        host.run("worker", "predict", result["model"], "train.csv").split()[:4], float
    )
    assert scores == pytest.approx([0.02, 0.04, 0.06, 0.08], 0.25)


@pytest.mark.parametrize(
    "cut",
    [
        {"holdout": 0.25},
        {"holdout_from": "2024-01-16"},
        {"holdout_from": "2024-01-16", "stream": True},
    ],
)
def test_a_holdout_by_time(host, cut):
    days = [1 + n * 7 % 20 for n in range(2000)]
    job = host.write_job(data={"eval": None, "holdout_by": "day"} | cut, trainer={"epochs": 1})
    rows = [
        [label, price, f"day{day}", "i", f"2024-01-{day:02}"]
        for (label, price, *_), day in zip(clicks(2000), days, strict=True)
    ]
    host.write_rows("train.csv", rows, ("label", "price", "user", "item", "day"))
    result = host.train(job)
    assert (result["examples"], result["eval"]["examples"]) == (1500, 500)
    assert table_of(result["model"], "user", "linear.user").keys() == {
        id_of(f"day{day}") for day in range(1, 16)
    }
    assert host.run("worker", "predict", result["model"], "test.csv")
    host.start("worker", job, "--output", result["model"].parent).ends(0, "finished already")
