"""Metrics against scikit-learn, evaluation during training, and the commands that use a model."""

import json
import os
import random

import numpy as np
import pytest
from harness import clicks, sets, until
from sklearn import metrics

HEADER = ("label", "price", "user", "item", "w", "country", "session", "kind", "stars")
LABELS = [
    "label",
    {"column": "kind", "classes": 3},
    {"column": "stars", "name": "rating", "loss": "regression"},
]


def rich_rows(count, seed):
    draw = random.Random(seed)
    return [
        [
            *row,
            round(draw.uniform(0, 3), 2),
            draw.choice(["no", "se", ""]),
            draw.randrange(150),
            row[1] % 3,
            row[1] / 9 - 4,
        ]
        for row in clicks(count, seed)
    ]


def binary_figures(labels, scores, weights, groups):
    loss = metrics.log_loss(labels, scores, sample_weight=weights)
    rate = np.average(labels, weights=weights)
    own = [groups == group for group in set(groups)]
    own = [rows for rows in own if len(set(labels[rows & (weights > 0)])) == 2]
    aucs = [
        metrics.roc_auc_score(labels[rows], scores[rows], sample_weight=weights[rows])
        for rows in own
    ]
    return error_figures(labels, scores, weights) | {
        "auc": metrics.roc_auc_score(labels, scores, sample_weight=weights),
        "group_auc": np.average(aucs, weights=[weights[rows].sum() for rows in own]),
        "groups": len(own),
        "pr_auc": metrics.average_precision_score(labels, scores, sample_weight=weights),
        "logloss": loss,
        "normalized_entropy": loss
        / metrics.log_loss(labels, np.full(len(labels), rate), sample_weight=weights),
        "accuracy": metrics.accuracy_score(labels, scores > 0.5, sample_weight=weights),
    }


def error_figures(labels, scores, weights):
    return {
        "examples": len(labels),
        "mae": metrics.mean_absolute_error(labels, scores, sample_weight=weights),
        "rmse": metrics.root_mean_squared_error(labels, scores, sample_weight=weights),
        "calibration": np.average(scores, weights=weights) / np.average(labels, weights=weights),
    }


def class_figures(labels, scores, weights):
    return {
        "examples": len(labels),
        "logloss": metrics.log_loss(
            labels, scores / scores.sum(1, keepdims=True), sample_weight=weights
        ),
        "accuracy": metrics.accuracy_score(labels, scores.argmax(1), sample_weight=weights),
    }


def given(figures):
    return {name: value for name, value in figures.items() if isinstance(value, int | float)}


@pytest.mark.parametrize("weighted", [True, False])
def test_each_metric_is_scikit_learns_for_one_worker_and_for_five(host, weighted):
    evaluation = {"group_by": "session", "slices": ["country"], "weighted": weighted}
    job = host.write_job(
        data={"labels": LABELS, "weight": "w"}, evaluation=evaluation, trainer={"lanes": 5}
    )
    host.write_rows("train.csv", rich_rows(2000, 0), HEADER)
    host.write_rows("test.csv", rows := rich_rows(1501, 1), HEADER)
    one, five = host.train(job, workers=1), host.train(job, workers=5)
    assert one["eval"] == five["eval"]
    assert given(one["eval"]["tasks"]["label"]).items() <= given(one["eval"]).items()
    scores = np.loadtxt(host.run("worker", "predict", one["model"], "test.csv").splitlines())
    column = dict(zip(HEADER, map(np.array, zip(*rows, strict=True)), strict=True))
    weights = column["w"] if weighted else np.ones(len(rows))
    for tasks in (
        one["eval"]["tasks"],
        json.loads(host.run("worker", "evaluate", one["model"], "test.csv"))["tasks"],
    ):
        for country in (None, "no", "se", ""):
            own = np.full(len(rows), True) if country is None else column["country"] == country
            expected = {
                "label": binary_figures(
                    column["label"][own], scores[own, 0], weights[own], column["session"][own]
                ),
                "kind": class_figures(column["kind"][own], scores[own, 1:4], weights[own]),
                "rating": error_figures(column["stars"][own], scores[own, 4], weights[own]),
            }
            for task, figures in expected.items():
                actual = (
                    tasks[task] if country is None else tasks[task]["slices"]["country"][country]
                )
                assert given(actual) == pytest.approx(figures, abs=3e-6), (task, country)


def test_auc_holds_when_nearly_all_scores_are_tiny(host):
    job = (
        host.write_job(),
        *sets("parameters=[{name: deep.bias, initializer: {type: constant, scale: -12}}]"),
    )
    result = host.train(*job, *sets("optimizer.learning_rate=0.0005"), workers=2)
    scores = np.array(host.run("worker", "predict", result["model"], "test.csv").split(), float)
    assert scores.max() < 0.001
    assert result["eval"]["auc"] == pytest.approx(
        metrics.roc_auc_score([row[0] for row in clicks(501, 1)], scores), abs=1e-4
    )


def test_one_class_has_no_auc_and_says_why(host):
    job = host.write_job(evaluation={"slices": ["label"]})
    host.write_rows("test.csv", [row for row in clicks(99) if row[0] == 0])
    result = host.train(job)
    for figures in (
        result["eval"],
        json.loads(host.run("worker", "evaluate", result["model"], "test.csv")),
    ):
        assert (figures["auc"], figures["why_no_auc"]) == (
            None,
            "all evaluated rows have one label, 0",
        )
        assert figures["logloss"] > 0 and list(figures["slices"]["label"]) == ["0"]
    host.write_rows("many.csv", [[n % 2, n, "u", "i"] for n in range(1100)])
    host.start(
        "worker", "evaluate", result["model"], "many.csv", *sets("evaluation.slices=[price]")
    ).ends(2, "over 1,000 values")


@pytest.mark.concurrent
@pytest.mark.parametrize("mode", ["ps", "collective"])
def test_evaluating_on_the_way_changes_nothing(host, mode):
    job = host.write_job(strategy={"mode": mode})
    host.write_rows("test.csv", [*clicks(300, 1), [1, 2, "new user", "new item"]])
    plain = host.train(job)
    watched = host.train(job, *sets("evaluation={every_steps: 16, keep_best: true}"), workers=2)
    assert (watched["model_digest"], watched["table_rows"], watched["eval"]) == (
        plain["model_digest"],
        80,
        plain["eval"],
    )
    history = watched["evaluations"]["history"]
    assert [trial["step"] for trial in history] == [16, 32, 48, 64]
    assert history[1]["auc"] == host.train(job, *sets("trainer.epochs=1"))["eval"]["auc"]
    best = watched["evaluations"]["best"]
    assert best["auc"] == max(trial["auc"] for trial in history)
    assert best["model_digest"] in host.run(
        "ms-sched", "inspect", watched["model"].parent / "best-model"
    )


def write_overfitting_job(host, **evaluation):
    job = host.write_job(
        evaluation={"every_steps": 10, "patience": 3, "metric": "logloss"} | evaluation,
        trainer={"epochs": 3000},
    )
    host.write_rows("train.csv", clicks(150))
    return job


@pytest.mark.parametrize(
    "strategy", ["{sync: true}", "{sync: false}", "{sync: false, async_k_step: 4}"]
)
def test_early_stopping_keeps_the_best_model(host, strategy):
    result = host.train(write_overfitting_job(host), *sets(f"strategy={strategy}"), workers=2)
    trials = result["evaluations"]
    assert trials["stopped_early"] and result["steps"] < 300
    assert [trial["step"] for trial in trials["history"]][-4] == trials["best"]["step"]
    again = json.loads(
        host.run("worker", "evaluate", result["model"].parent / "best-model", "test.csv")
    )
    assert again["logloss"] == pytest.approx(
        min(trial["logloss"] for trial in trials["history"]), 1e-5
    )
    assert again["logloss"] < result["eval"]["logloss"]


def test_what_counts_as_a_gain(host):
    job = host.write_job(
        data={"labels": LABELS}, evaluation={"every_steps": 5, "patience": 2, "task": "rating"}
    )
    for name in ("train.csv", "test.csv"):
        host.write_rows(name, rich_rows(2000, 0), HEADER)
    trials = host.train(job, *sets("evaluation={min_gain: 100, keep_best: false}"))["evaluations"]
    assert (trials["metric"], len(trials["history"]), trials["best"]["step"]) == (
        "rating.rmse",
        3,
        5,
    )
    assert not list(host.folder.glob("*/best-model"))
    result = host.train(job, *sets("evaluation={every_steps: 1000}"))
    assert result["evaluations"]["best"]["model_digest"] == result["model_digest"]
    assert result["model_digest"] in host.run(
        "ms-sched", "inspect", result["model"].parent / "best-model"
    )


def test_a_crash_does_not_change_where_it_stops(host):
    job = (
        write_overfitting_job(host, every_steps=50, patience=40),
        *sets("checkpoint.every_steps=120"),
    )
    daemons = host.cluster(*job)
    for name, program, step in (("pserver-1", "pserver", 300), ("scheduler", "ms-sched", 800)):
        until(lambda step=step: host.status().get("step", 0) > step, "more steps")
        daemons[name].popen.kill()
        daemons[name] = host.daemon(
            program, *((*job, "--output", "out") if name == "scheduler" else ())
        )
    daemons["scheduler"].ends()
    calm = host.train(*job)
    assert host.summary()["recoveries"] == 2
    assert [host.summary()[key] for key in ("model_digest", "evaluations")] == [
        calm["model_digest"],
        calm["evaluations"],
    ]


def test_bad_evaluation_data_does_not_cost_the_training(host):
    job = host.write_job(evaluation={"every_steps": 20})
    host.write_rows("test.csv", [*clicks(9), [7, 1, "u", "i"]])
    host.start("worker", job, "--output", "out").ends(2, "resumes from step 20")
    host.write_rows("test.csv", clicks(9))
    host.run("worker", job, "--output", "out")
    assert host.summary()["model_digest"] == host.train(job)["model_digest"]


@pytest.mark.concurrent
def test_predict_keeps_columns_and_every_line(host):
    model = host.train(host.write_job())["model"]
    before = {path: path.read_bytes() for path in model.iterdir()}
    rows = [[f"00{n}.0", *row[1:]] for n, row in enumerate(clicks(3000))]
    rows[7][0] = '"tab\there"'
    host.write_rows("new.csv", rows, ("id", "price", "user", "item"))
    lines = [
        line.split("\t")
        for line in host.run(
            "worker", "predict", model, "new.csv", "--keep", "ID,user"
        ).splitlines()
    ]
    rows[7][0] = "tab\\there"
    assert [line[:2] for line in lines] == [[row[0], row[2]] for row in rows]
    scores = [line[2] for line in lines]
    assert (
        host.start(
            "worker",
            "predict",
            model,
            "new.csv",
            within=["taskset", "-c", min(os.sched_getaffinity(0))],
        )
        .ends()
        .out.split()
        == scores
    )

    rows[7][0], rows[1500][1] = "7", "x"
    host.write_rows("new.csv", rows, ("id", "price", "user", "item"))
    assert (
        len(
            host.start("worker", "predict", model, "new.csv")
            .ends(2, "new.csv:1502: column 2")
            .out.split()
        )
        == 1500
    )
    lenient = host.start("worker", "predict", model, "new.csv", *sets("data.max_bad_rows=1")).ends(
        0, "no score for"
    )
    assert [n for n, line in enumerate(lenient.out.splitlines()) if line == "nan"] == [1500]
    assert len(lenient.out.splitlines()) == 3000
    assert before == {path: path.read_bytes() for path in model.iterdir()}


def test_a_run_that_stopped_early_keeps_its_best_and_goes_on_with_more_patience(host):
    job = write_overfitting_job(host), "--output=out"
    host.run("worker", *job)
    first = host.summary()
    host.run("worker", *job, *sets("evaluation={metric: auc, slices: [label]}"))
    assert host.summary()["evaluations"] == first["evaluations"]
    host.start("worker", *job, *sets("trainer.epochs=4000")).ends(2, "raise evaluation.patience")
    host.run("worker", *job, *sets("evaluation.patience=5"))
    assert host.summary()["steps"] >= first["steps"] + 20
    steps = host.summary()["steps"]
    host.write_rows("other.csv", clicks(300, 5))
    host.run("worker", *job, *sets("evaluation.patience=6", "data.eval=other.csv"))
    assert host.summary()["evaluations"]["history"][0]["step"] >= steps


def test_mistakes_in_what_is_measured_show_before_training(host):
    job = host.write_job(data={"eval": None, "holdout": 0.2}), "--output=out"
    host.start("worker", *job, *sets("evaluation.group_by=usr")).ends(2, "did you mean 'user'")
    late = sets("data={holdout: 0, holdout_by: price, holdout_from: 2024-01-31}")
    host.start("worker", *job, *late).ends(2, "is after every row")
    assert not (host.folder / "out/model").exists()
