"""What a job that goes well must give."""

import numpy as np
import pytest
from harness import ENDLESS, clicks, sets, shared, until
from sklearn import metrics
from weights import read_model

ASYNC = sets("strategy.sync=false")


def scores(host, summary, file):
    return np.loadtxt(host.run("worker", "predict", summary["model"], file).splitlines())


@pytest.mark.concurrent
def test_the_cluster_does_not_change_a_synchronous_model(host):
    job = host.write_job(trainer={"lanes": 5}, model={"hidden": [600, 40]})
    alone = host.train(job)
    assert alone["examples"] == 4000
    assert alone["steps"] == 50
    assert alone["table_rows"] == 80
    for workers, servers, threads in ((1, 1, 3), (2, 2, 2), (3, 2, 1), (6, 3, 1)):
        arguments = sets(f"trainer.thread_num={threads}")
        result = host.train(job, *arguments, workers=workers, servers=servers)
        assert result["model_digest"] == alone["model_digest"]
        assert result["eval"] == alone["eval"]


@pytest.mark.effect_of("sync")
def test_lanes_give_the_model_of_one_large_batch(host):
    job = host.write_job(trainer={"shuffle": False, "epochs": 1}, optimizer={"type": "sgd"})
    arguments = sets("trainer.batch_size=null", "trainer.global_batch_size=96")
    one, _ = read_model(host.train(job, *arguments, *sets("trainer.lanes=1"))["model"])
    many, _ = read_model(host.train(job, *arguments, *sets("trainer.lanes=6"), workers=2)["model"])
    for name in one:
        np.testing.assert_allclose(many[name], one[name], atol=1e-6)


@pytest.mark.concurrent
@pytest.mark.parametrize("mode", [[], ASYNC], ids=["sync", "async"])
def test_uneven_files_are_trained_exactly(host, mode):
    job = host.write_job(data={"train": "parts/*.csv"}, trainer={"lanes": None, "thread_num": 2})
    for count in (1000, 1001, 7):
        host.write_rows(f"parts/{count}.csv", clicks(count))
    (host.folder / "parts/0.csv").touch()
    result = host.train(job, *mode, workers=3, servers=2)
    assert result["examples"] == 4016
    assert result["eval"]["examples"] == 501
    # On a busy host, six asynchronous lanes may be stale for much of so short a job.
    assert result["eval"]["auc"] > (0.55 if mode else 0.6)


@pytest.mark.parametrize("mode", [[], ASYNC], ids=["sync", "async"])
def test_each_row_moves_its_weight_once_an_epoch(host, mode):
    """With a tiny rate each visit moves a row's own weight by the same amount."""
    job = host.write_job(
        data={"dense": [], "sparse": ["user"], "eval": None},
        model={"layers": [{"name": "w", "type": "embedding", "dim": 1}]},
        optimizer={"type": "sgd", "learning_rate": 1e-4},
        parameters=[{"kind": "sparse", "initializer": {"type": "constant", "scale": 0}}],
        trainer={"epochs": 3, "shuffle_window": 100},
    )
    host.write_rows("train.csv", [[1, 0, row, 0] for row in range(1280)])
    weights, _ = read_model(host.train(job, *mode, workers=3, servers=2)["model"])
    rows_per_update = 16 if mode else 64
    np.testing.assert_allclose(
        weights["w.user"], np.full((1280, 1), 3 * 0.5e-4 / rows_per_update), rtol=1e-3
    )


def test_fewer_rows_than_lanes(host):
    job = host.write_job()
    host.write_rows("train.csv", clicks(2))
    assert host.train(job, workers=3)["examples"] == 4


def test_binary_figures_are_those_of_scikit_learn(host):
    result = host.train(host.write_job(), workers=2, servers=2)
    labels, predicted = [row[0] for row in clicks(501, seed=1)], scores(host, result, "test.csv")
    assert result["eval"]["auc"] == pytest.approx(metrics.roc_auc_score(labels, predicted))
    assert result["eval"]["logloss"] == pytest.approx(metrics.log_loss(labels, predicted))
    assert result["eval"]["accuracy"] == metrics.accuracy_score(labels, predicted > 0.5)


def test_multiclass_figures_are_those_of_scikit_learn(host):
    job = host.write_job(
        data={"label": {"column": "item", "classes": [f"i{n}" for n in range(30)]}},
    )
    result = host.train(job, *sets("data.sparse=[user, label]"), workers=2)
    labels, predicted = [int(r[3][1:]) for r in clicks(501, 1)], scores(host, result, "test.csv")
    predicted /= predicted.sum(axis=1, keepdims=True)
    assert result["eval"]["logloss"] == pytest.approx(metrics.log_loss(labels, predicted))
    assert result["eval"]["accuracy"] == metrics.accuracy_score(labels, predicted.argmax(axis=1))


def test_regression_figures_are_those_of_scikit_learn(host):
    job = host.write_job(data={"label": "price", "dense": ["label"]}, model={"loss": "regression"})
    result = host.train(job, workers=2)
    labels, predicted = [row[1] for row in clicks(501, seed=1)], scores(host, result, "test.csv")
    assert result["eval"]["rmse"] == pytest.approx(
        metrics.root_mean_squared_error(labels, predicted)
    )
    assert result["eval"]["mae"] == pytest.approx(metrics.mean_absolute_error(labels, predicted))


def test_a_holdout_is_evaluated_and_never_trained(host):
    job = host.write_job(data={"eval": None, "holdout": 0.25, "sparse": ["user"]})
    host.write_rows("train.csv", [[row % 2, 0, row, 0] for row in range(1000)])
    result = host.train(job, workers=2)
    assert (result["examples"], result["table_rows"]) == (1500, 750)
    assert result["eval"]["examples"] == 250


def test_extreme_ids_keep_separate_rows(host):
    ids = [0, 1, 2**31, 2**32 + 1, 2**53 + 1, 2**63, 2**64 - 1]
    job = host.write_job(data={"eval": None, "dense": [], "sparse": ["user"]})
    host.write_rows("train.csv", [[n % 2, 0, id, 0] for n, id in enumerate(ids)] * 200)
    result = host.train(job, workers=2, servers=3)
    assert result["table_rows"] == 7
    host.write_rows("ask.csv", [[id] for id in [*ids, 2**53, 2**64 - 2]], header=["user"])
    *known, first_unknown, second_unknown = scores(host, result, "ask.csv")
    assert [round(score) for score in known] == [0, 1, 0, 1, 0, 1, 0]
    assert len({*known, first_unknown}) == 8
    assert first_unknown == second_unknown


@pytest.mark.parametrize(
    "change",
    [
        "trainer.seed=2",
        "trainer.shuffle=false",
        "trainer.shuffle_window=32",
        "data.dense_transform=none",
        "model.embedding_dim=4",
        "model.tables={all: [user, item]}",
        "parameters=[{name: deep.bias, optimizer: {learning_rate: 0.5}}]",
        "parameters=[{name: deep.bias, initializer: {type: normal}}]",
    ],
)
def test_an_option_changes_the_model(host, change):
    job = host.write_job()
    assert host.train(job, *sets(change))["model_digest"] != host.train(job)["model_digest"]


def test_init_from_loads_a_model_onto_any_cluster(host):
    job = host.write_job()
    first = host.train(job, workers=1, servers=3)
    arguments = sets(f"trainer.init_from={first['model']}", "optimizer.learning_rate=0")
    assert (
        host.train(job, *arguments, workers=2, servers=2)["model_digest"] == first["model_digest"]
    )


@pytest.mark.parametrize("change", ["data.features.user.hash_size=9", "data.dense_transform=none"])
def test_init_from_refuses_inputs_that_mean_something_else(host, change):
    job = host.write_job()
    arguments = sets(f"trainer.init_from={host.train(job)['model']}", change)
    host.start("worker", job, *arguments).ends(2, change.partition("=")[0])
    host.start("ms-sched", "check", job, *arguments).ends(2, "trainer.init_from")


def test_adult(host):
    job, test = shared("jobs/adult.yaml"), shared("data/adult/adult.test")
    result = host.train(job, workers=2, servers=2)
    assert result["examples"] == 97683
    assert result["eval"]["auc"] >= 0.924
    labels = [">50K" in line for line in test.read_text().splitlines()[1:] if line]
    auc = metrics.roc_auc_score(labels, scores(host, result, test))
    assert result["eval"]["auc"] == pytest.approx(auc, abs=1e-6)
    for workers, servers, threads in ((0, 1, 1), (1, 1, 1), (3, 2, 1), (4, 3, 1), (1, 2, 2)):
        arguments = sets(f"trainer.thread_num={threads}")
        other = host.train(job, *arguments, workers=workers, servers=servers)
        assert other["model_digest"] == result["model_digest"]


def test_movielens(host):
    shared("data/ml-latest-small/ratings.csv")
    assert host.train(shared("jobs/movielens.yaml"), workers=2, servers=2)["eval"]["auc"] >= 0.78


def test_rows_in_memory_are_not_read_again(host):
    job = host.write_job(data={"in_memory": True})
    daemons = host.cluster(job, *ENDLESS, workers=1, servers=1)
    until(lambda: host.status().get("step", 0) > 40, "the second epoch")
    (host.folder / "train.csv").write_text("")
    step = host.status()["step"]
    until(lambda: host.status()["step"] > step + 200, "later epochs")
    assert daemons["worker-0"].popen.poll() is None


@pytest.mark.slow
@pytest.mark.unsanitized
def test_very_large_dense_weights_are_not_pulled_ahead(host):
    """One asynchronous lane then never computes on stale weights, and so is a synchronous one."""
    job = host.write_job(
        model={"hidden": [11600, 11600]},
        optimizer={"type": "sgd"},
        trainer={"lanes": 1, "batch_size": 4, "epochs": 1},
    )
    for name in "train.csv", "test.csv":
        host.write_rows(name, clicks(12))
    first, second = (host.train(job, *sets(f"strategy.sync={s}"), workers=1) for s in (True, False))
    assert first["model_digest"] == second["model_digest"]
