"""Starting from another model, whose columns may be others."""

import random
import shutil

import numpy as np
import pytest
from days import id_of, rows_of
from harness import clicks, sets, shared
from nets import weights_of

HEADER = "label", "price", "user", "item", "hour", "shop"
STILL = sets("optimizer.learning_rate=0")
MORE = sets("data.dense=[hour, price]", "data.sparse=[item, shop, user]")
NORMED = [
    {"name": "vectors", "type": "embedding", "dim": 3},
    {"name": "x", "type": "concat", "input": ["dense_input", "vectors"]},
    {"type": "batch_norm"},
    {"type": "dense", "units": 5, "activation": "tanh"},
    {"type": "dense"},
]
PER_FIELD = [
    {"type": "embedding", "dim": 2},
    {"name": "each", "type": "dense", "units": 3, "per_field": True, "activation": "tanh"},
    {"type": "concat", "input": ["dense_input", "each"]},
    {"type": "dense"},
]


def write_job(host, **sections):
    """Its data has two more columns, of which `shop` tells much."""
    job = host.write_job(**sections)
    for seed, (name, count) in enumerate({"train.csv": 2000, "test.csv": 300}.items()):
        draw = random.Random(seed)
        rows = [
            [*r, draw.randrange(24), f"s{r[0] + draw.randrange(3)}"] for r in clicks(count, seed)
        ]
        host.write_rows(name, rows, HEADER)
    return job


def scores(host, result, file="test.csv"):
    return np.array(host.run("worker", "predict", result["model"], file).split(), float)


def init_from(path):
    return sets(f"trainer.init_from={path}")


@pytest.mark.parametrize(
    "model",
    [
        {"preset": "deepfm", "hidden": [400]},
        {"preset": "lr"},
        {"preset": "dlrm", "bottom": [8], "hidden": [8]},
        {"preset": "dcn_v2", "hidden": [8]},
        {"preset": "dcn_v2", "hidden": [8], "cross_rank": 4},
        {"preset": "mmoe", "hidden": [8]},
        {"layers": NORMED},
        {"layers": PER_FIELD},
    ],
    ids=lambda model: model.get("preset", "layers"),
)
def test_added_and_moved_columns_change_no_score_and_still_learn(host, model):
    job = write_job(host, model=model, strategy={"mode": "collective"})
    first = host.train(job)
    frozen = sets('parameters=[{name: "*", frozen: true}]') if "layers" in model else STILL
    same = host.train(job, *MORE, *frozen, *init_from(first["model"]))
    assert np.abs(scores(host, same) - scores(host, first)).max() < 1e-5
    assert "added columns: hour, shop" in host.processes[1].log
    better = host.train(job, *MORE, *init_from(first["model"]))
    assert better["eval"]["auc"] > first["eval"]["auc"] + 0.03


def test_it_is_the_same_on_any_cluster_and_after_a_restart(host):
    job = write_job(host, model={"hidden": [400]}, trainer={"shuffle": False})
    first = host.train(job)["model"].parent
    arguments = job, *MORE, *init_from(first)
    with (host.folder / "train.csv").open("a") as file:
        file.write("1,2,u1,i1,3,late\n")
    alone = host.train(*arguments)
    assert host.train(*arguments, workers=2, servers=3)["model_digest"] == alone["model_digest"]
    staged = host.train(*arguments, *sets("strategy.mode=pipeline"), workers=2)
    assert np.abs(scores(host, staged) - scores(host, alone)).max() < 1e-3
    early = *sets("checkpoint={every_steps: 3, keep_last: 99}"), "--output=out"
    host.run("worker", *arguments, *early)
    for path in [
        *sorted((host.folder / "out/checkpoints").iterdir())[1:],
        host.folder / "out/model",
        first,
    ]:
        shutil.rmtree(path)
    host.start("worker", *arguments, "--output=out").ends(0, "resuming from")
    assert host.summary()["model_digest"] == alone["model_digest"]


def test_a_removed_column_takes_its_weights_along_and_unseen_ids_stay(host):
    job = write_job(host, model={"preset": "dnn", "embedding_dim": 2, "hidden": [4]})
    first = host.train(job, *MORE)
    host.write_rows("train.csv", [[1, 2, "u1", "i1"]])
    fewer = host.train(job, *STILL, *init_from(first["model"]))
    assert "removed columns: hour, shop" in host.processes[-1].log
    assert "dropped: embedding.shop" in host.processes[-1].log
    before, after = weights_of(first), weights_of(fewer)
    assert (after["hidden1.weight"] == before["hidden1.weight"][:, [4, 5, 0, 1, 7]]).all()
    assert (after["embedding.user"] == before["embedding.user"]).all()


def test_loaded_rows_outlast_the_first_shrinks(host):
    job = write_job(host, tables={"user": {"min_score": 0.5}}, trainer={"shrink_every": 2})
    first = host.train(job, *sets("trainer.shrink_every=9999"))
    host.write_rows("train.csv", [[1, 2, "u1", "i1"]] * 200)
    before, after = (
        rows_of(each["model"], "user", "embedding.user")
        for each in (first, host.train(job, *init_from(first["model"])))
    )
    assert len(before) == 50 and after.keys() == before.keys()


def test_a_layer_may_not_change_its_column(host):
    def layers(one, other):
        lookups = [
            {"name": name, "type": "embedding", "dim": 2, "columns": [column]}
            for name, column in (("a", one), ("b", other))
        ]
        return [*lookups, {"type": "concat", "input": ["a", "b", "dense_input"]}, {"type": "dense"}]

    first = host.train(write_job(host, model={"layers": layers("user", "item")}))
    swapped = write_job(host, model={"layers": layers("item", "user")})
    host.start("worker", swapped, *init_from(first["model"])).ends(2, "'item' here, but 'user'")


def test_a_table_is_found_by_its_column(host):
    job = write_job(host)
    first = host.train(job)
    renamed = host.train(
        job, *STILL, *sets("model.tables.people=[user]"), *init_from(first["model"])
    )
    assert np.abs(scores(host, renamed) - scores(host, first)).max() < 1e-6


@pytest.mark.parametrize("mode", ["ps", "collective"])
def test_a_run_or_a_checkpoint_brings_its_state(host, mode):
    job = write_job(host, strategy={"mode": mode}, trainer={"shuffle": False, "epochs": 1})
    run = host.train(job)["model"].parent
    twice = host.train(job, *sets("trainer.epochs=2"))["model_digest"]
    (checkpoint,) = (run / "checkpoints").iterdir()
    assert host.train(job, *init_from(run), workers=2, servers=2)["model_digest"] == twice
    assert host.train(job, *init_from(checkpoint))["model_digest"] == twice
    declined = host.train(job, *init_from(checkpoint), *sets("trainer.init_state=false"))
    assert declined["model_digest"] == host.train(job, *init_from(run / "model"))["model_digest"]
    assert declined["model_digest"] != twice
    insisting = *init_from(run / "model"), *sets("trainer.init_state=true")
    host.start("worker", job, *insisting).ends(2, "has no state")


@pytest.mark.unsanitized
def test_a_lone_gpu_takes_the_state_too(host):
    job = write_job(host, trainer={"shuffle": False, "epochs": 1})
    run = host.train(job)["model"].parent
    expected = host.train(job, *init_from(run))
    host.use_stand_in()
    assert (
        np.abs(scores(host, host.train(job, *init_from(run))) - scores(host, expected)).max() < 1e-3
    )


@pytest.mark.parametrize("change", ["model.dims.user=4", "model.embedding_dim=4"])
def test_another_width_needs_a_reset(host, change):
    job = write_job(host, model={"preset": "dnn", "hidden": [8]})
    first = host.train(job)
    arguments = job, *STILL, *init_from(first["model"]), *sets(change)
    host.start("worker", *arguments).ends(2, 'trainer.init_reset: ["user"]')
    names = "user" if "dims" in change else "user, item"
    reset = weights_of(host.train(*arguments, *sets(f"trainer.init_reset=[{names}]")))
    assert (reset["deep.weight"] == weights_of(first)["deep.weight"]).all()
    assert "reset: embedding" in host.processes[-1].log


def test_what_cannot_be_started_from_ends_the_job(host):
    job = write_job(host)
    run = host.train(job)["model"].parent

    def refused(words, *more):
        for command in ("worker",), ("ms-sched", "check"):
            assert "trainer.init_" in host.start(*command, job, *more).ends(2, words).log

    refused("is not there", *init_from("nowhere"))
    refused("matches nothing", *init_from(run), *sets("data={dense: [hour], sparse: [shop]}"))
    refused('init_reset: ["hidden1.*"]', *init_from(run), *sets("model.hidden=[3]"))
    refused("did you mean 'user'", *init_from(run), *sets("trainer.init_reset=[usr]"))
    for path in *run.glob("checkpoints/*/part-0.bin"), run / "model/dense.safetensors":
        path.write_bytes(path.read_bytes()[:-8] + bytes(range(8)))
    refused("part-0.bin is damaged", *init_from(run))
    refused("dense.safetensors is damaged", *init_from(run / "model"))


def test_a_new_id_of_an_added_column_starts_at_zero(host):
    job = write_job(host)
    ours = host.train(job, *MORE, *STILL, *init_from(host.train(job)["model"]))
    assert rows_of(ours["model"], "shop", "embedding.shop")[id_of("s1")] == [0] * 16


def test_adult_gains_a_column(host):
    job, test = shared("jobs/adult.yaml"), shared("data/adult/adult.test")
    rest = "relationship, race, sex, capital_gain, capital_loss, hours_per_week, country"
    fewer = sets(f"data.sparse=[age, workclass, education, marital_status, {rest}]")
    first = host.train(job, *fewer)
    frozen = sets("parameters=[]", "optimizer.learning_rate=0", "trainer.epochs=1")
    same = host.train(job, *frozen, *init_from(first["model"]))
    assert np.abs(scores(host, same, test) - scores(host, first, test)).max() < 1e-5
    further = host.train(job, *init_from(first["model"].parent), *sets("trainer.epochs=1"))
    print("AUC", first["eval"]["auc"], further["eval"]["auc"])
    assert further["eval"]["auc"] > first["eval"]["auc"]
