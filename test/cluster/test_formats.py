"""Every format gives the same rows, and a file that is broken is an error."""

import gzip
import io
import json
import struct

import numpy as np
import pyarrow as pa
import pytest
from harness import ENDLESS, clicks, sets
from pyarrow import dataset
from tables import ARROW_FORMATS, FORMATS, click_table, id_of, ids, previewed, spelled

ANY_NUMBER = "data.max_bad_rows=1000000"


def write(host, name, table, form, **options):
    if form in ARROW_FORMATS:
        host.needs_arrow()
    return host.write(name, spelled(table, form, **options))


@pytest.mark.parametrize("form", FORMATS[1:])
def test_a_format_gives_the_model_of_csv_unshuffled_and_each_row_once_shuffled(host, form):
    job = host.write_job(data={"eval": None, "holdout": 0.2})
    table = click_table()
    host.write("train.csv", spelled(table, "csv"))
    for number, part in enumerate((table[:900], table[900:900], table[900:])):
        write(host, f"parts/{number}", part, form)
    unshuffled = job, *sets("trainer.shuffle=false")
    plain = host.train(*unshuffled)
    other = host.train(*unshuffled, *sets("data.train=parts"))
    assert other["model_digest"] == plain["model_digest"]
    assert other["eval"] == pytest.approx(plain["eval"], 1e-6)
    scores = [
        host.run("worker", "predict", other["model"], rows) for rows in ("train.csv", "parts")
    ]
    assert scores[0] == scores[1]

    shuffled = job, *sets("data.train=parts", "trainer.shuffle_window=64")
    alone = host.train(*shuffled)
    assert alone["model_digest"] != plain["model_digest"]
    assert "each row once in 2 whole epochs of 1,600" in host.run(
        "ms-sched", "inspect", alone["model"]
    )
    assert (
        host.train(*shuffled, *sets("data.in_memory=true"), workers=3)["model_digest"]
        == alone["model_digest"]
    )


def test_utf16_and_part_files_do_not_change_a_shuffled_model(host):
    job = host.write_job()
    rows = clicks(2000)
    host.write("wide.csv", (host.folder / "train.csv").read_text().encode("utf-16"))
    host.write_rows("parts/a.csv", rows[:700])
    host.write_rows(
        "parts/b.csv", [row[::-1] for row in rows[700:]], ("ITEM", " user", "Price", "label")
    )
    digests = {
        host.train(job, *sets(f"data.train={path}"))["model_digest"]
        for path in ("train.csv", "wide.csv", "parts")
    }
    assert len(digests) == 1


def test_partition_folders_are_columns(host):
    host.needs_arrow()
    table = pa.table({"label": [0, 1, 1], "x": [1, 2, 3], "day": ["a:b", "a:b", None]})
    for form in ("parquet", "csv"):
        dataset.write_dataset(
            table, host.folder / form, format=form, partitioning=["day"], partitioning_flavor="hive"
        )
        host.write(f"{form}/_SUCCESS", "{}")
        rows = previewed(host, {"train": form, "sparse": ["day", "x"]})
        assert [(row["x"], row["day"]) for row in rows] == [
            (ids(3), []),
            (ids(1), ids("a:b")),
            (ids(2), ids("a:b")),
        ]


@pytest.mark.parametrize("form", ARROW_FORMATS)
def test_typed_columns(host, form):
    columns = {
        "label": [True, False],
        "float_id": [7.0, float("nan")],
        "list": [[1, None, 2], None],
        "nested": [[["a"], [], ["b", "c"]], []],
        "user": [{"id": 5, "age": 30.5}, None],
        "map": pa.array([[("a", 0.5), ("b", 2)], []], pa.map_(pa.string(), pa.float64())),
        "day": pa.array([19753, None], pa.date32()),
        "when": pa.array([1706689800_000, None], pa.timestamp("ms", "UTC")),
        "price": pa.array([3, None], pa.decimal128(9, 2)),
        "unread": [[{"a": 1}], None],
    }
    sparse = ["float_id", "list", "nested", "user.id", "map", "day", "when"]
    data = {
        "train": write(host, "f", pa.table(columns), form),
        "sparse": sparse,
        "dense": ["user.age", "price"],
    }
    data |= {"dense_transform": "none", "features": {"when": {"time": "hour"}}}
    first, second = previewed(host, data)
    assert first == {
        "label": 1,
        "user.age": 30.5,
        "price": 3,
        "float_id": ids(7),
        "list": ids(1, 2),
        "nested": ids(*"abc"),
        "user.id": ids(5),
        "map": [(id_of("a"), 0.5), (id_of("b"), 2)],
        "day": ids("2024-01-31"),
        "when": ids(8),
    }
    assert not any(second.values())
    host.start("worker", "preview", "preview.yaml", *sets("data.dense=[unread]")).ends(
        2, "'unread' is of the type"
    )


def test_the_values_of_libsvm_and_libffm_are_weights(host):
    host.write("a.svm", "# made up\n-1 qid:4 3:0.5 7:1 3:2 9:0 # note\n+1\n")
    data = {
        "train": "a.svm",
        "sparse": ["features", "qid"],
        "dense": ["3"],
        "dense_transform": "none",
    }
    first, second = previewed(host, data)
    assert first == {
        "label": 0,
        "3": 2.5,
        "qid": ids(4),
        "features": [(id_of(3), 0.5), *ids(7), (id_of(3), 2)],
    }
    assert second == {"label": 1, "3": 0, "qid": [], "features": []}
    host.write("a.ffm", "1 0:5:1 2:6:0.5 2:7:1\n")
    rows = previewed(host, {"train": "a.ffm", "sparse": "0..2"})
    assert rows == [{"label": 1, "0": ids(5), "1": [], "2": [(id_of(6), 0.5), *ids(7)]}]


@pytest.mark.parametrize(
    ("form", "line"),
    [
        ("multislot", "1 1 2 11 12 2 0.5 0.25 1 9"),
        ("slot:value", "y:1 v:0.5 s:11 v:0.25 s:12 z:9"),
        ("value:slot", "1:y 11:s 12:s 0.5:v 0.25:v"),
    ],
)
def test_paddles_formats(host, form, line):
    data = {
        "train": host.write("f", line + "\n"),
        "label": "y",
        "sparse": "s",
        "dense": "v",
        "dense_transform": "none",
    }
    data |= {
        "features": {"v": {"width": 2}, "s": {"hash": False}},
        "columns": list("ysvz") if form == "multislot" else None,
    }
    expected = [{"y": 1, "v": [0.5, 0.25], "s": [(11, 1), (12, 1)]}]
    assert previewed(host, data) == previewed(host, data | {"format": form}) == expected


def npy(array):
    np.save(out := io.BytesIO(), array)
    return out.getvalue()


@pytest.mark.parametrize("kind", ["<f4", ">f8", "<f2", "<i2", "u1", "fortran"])
def test_npy(host, kind):
    values = np.random.default_rng(1).integers(-99, 99, (600, 3)) / 4
    values[:, 0] = values[:, 0] > 0
    values = (
        np.asfortranarray(values)
        if kind == "fortran"
        else (abs(values) if kind == "u1" else values).astype(kind)
    )
    data = {"train": host.write("X_a.npy", npy(values)), "dense_transform": "none"}
    rows = previewed(host, data | {"columns": ["label", "a", "b"], "dense": ["a", "b"]})
    assert [list(row.values()) for row in rows] == values.tolist()
    host.write("y_a.npy", npy(values[:, 0] == 0))
    rows = previewed(
        host,
        data
        | {"label_file": ["X_", "y_"], "dense": "values", "features": {"values": {"width": 3}}},
    )
    assert [(row["label"], row["values"]) for row in rows] == [
        (1 - row[0], row) for row in values.tolist()
    ]


def test_idx_trains_as_npy_does(host):
    images = np.random.default_rng(1).integers(0, 256, (700, 2, 3), np.uint8)
    labels = images[:, 0, 0] // 100
    host.write(
        "a-images-idx3.gz", gzip.compress(struct.pack(">4I", 0x803, 700, 2, 3) + images.tobytes())
    )
    host.write("a-labels-idx1.gz", gzip.compress(struct.pack(">2I", 0x801, 700) + labels.tobytes()))
    host.write("b-images-idx3", npy(images))
    host.write("b-labels-idx1", npy(labels))
    feature = {"values": {"width": 6, "transform": "none", "scale": 1 / 255}}
    data = {"label": {"classes": 3}, "dense": "values", "features": feature, "holdout": 0.2}
    trainer = {"lanes": 2, "batch_size": 8, "shuffle": False, "epochs": 5}
    job = host.write_yaml(
        data=data, model={"preset": "dnn"}, trainer=trainer, optimizer={"learning_rate": 0.02}
    )
    idx, other = (host.train(job, *sets(f"data.train={name}-images*")) for name in "ab")
    assert idx["model_digest"] == other["model_digest"] and idx["eval"]["accuracy"] > 0.8
    host.write("b-images-idx3", npy(images)[:-1])
    host.start("worker", job, *sets("data.train=b-images*", ANY_NUMBER)).ends(2, "is cut short")


@pytest.mark.parametrize("stream", ["false", "true"])
@pytest.mark.parametrize("form", ["gzip", "zstd", *ARROW_FORMATS])
def test_a_file_that_is_cut_short_is_no_short_epoch(host, form, stream):
    job = host.write_job()
    whole = (host.folder / write(host, "f", click_table(), form)).read_bytes()
    for end in (-1, -9, len(whole) // 3):
        host.write("f", whole[:end])
        log = (
            host.start("worker", job, *sets("data.train=f", ANY_NUMBER, f"data.stream={stream}"))
            .ends(2)
            .log
        )
        assert "/f is cut short" in log


def test_other_errors_that_no_limit_skips(host):
    job = host.write_job(), *sets(ANY_NUMBER)
    damaged = bytearray(spelled(click_table(), "gzip"))
    damaged[-6] ^= 1
    host.write("train.csv", damaged)
    host.start("worker", *job).ends(2, "does not match its gzip checksum")
    host.write_rows("train.csv", clicks(9), ("label", "price", "user", "item", "more"))
    host.start("worker", *job).ends(2, "have 4 cells, but the header has 5")
    host.write_rows("train.csv", [*clicks(9), [1, "-inf", "a", "b"]])
    host.start("worker", *job).ends(2, "train.csv:11: column 2 (price): '-inf' is not a finite")


@pytest.mark.parametrize("form", ["csv", "gzip"])
def test_a_file_that_changes_but_keeps_its_size(host, form):
    job = host.write_job()
    host.write("train.csv", contents := spelled(click_table(), form))
    daemons = host.cluster(job, *ENDLESS, workers=1, servers=1)
    host.await_training()
    with (host.folder / "train.csv").open("r+b") as file:
        file.write(contents[:1])
    daemons["scheduler"].ends(2, "train.csv changed while it was being read")


@pytest.mark.concurrent
@pytest.mark.parametrize("stream", [False, True])
def test_skipped_rows_are_written_once(host, stream):
    job = host.write_job(data={"max_bad_rows": 4, "stream": stream}, evaluation={"every_steps": 20})
    rows = clicks(600)
    rows[5], rows[300], rows[599] = [7, 1, "a", "b"], [1, "x", "a", "b"], ["tab\there"]
    host.write_rows("train.csv", rows)
    host.write_rows("test.csv", [*clicks(50), [1]])
    result = host.train(job, workers=2)
    rejects = [json.loads(line) for line in (result["model"].parent / "rejects.jsonl").open()]
    assert (result["examples"], result["bad_rows"], result["eval"]["bad_rows"]) == (2 * 597, 4, 1)
    assert sorted((each["line"], each["text"]) for each in rejects) == [
        (7, "7,1,a,b"),
        (52, "1"),
        (302, "1,x,a,b"),
        (601, "tab\there"),
    ]
    assert all(
        each["error"].startswith(f"{each['file']}:{each['line']}: column") for each in rejects
    )
    host.start("worker", job, *sets("data.max_bad_rows=3")).ends(2, "more than 3 rows are bad")


def test_with_no_plug_in_the_error_says_how_to_get_it(host):
    job = host.write_job()
    host.write("train.csv", spelled(click_table(), "parquet"))
    host.start("worker", job, variables={"FLOTILLA_ARROW_PLUGIN": "none.so"}).ends(
        2, "install flotilla-arrow"
    )


def test_an_index_that_a_row_of_libsvm_lacks_is_0(host):
    data = {"train": host.write("a.svm", "1 1:1 2:1\n0 2:1\n"), "dense": ["1"]}
    rows = previewed(host, data, "data.dense_transform=standardize")
    assert [row["1"] for row in rows] == [1, -1]


def test_objects_in_a_list_and_stray_lines_are_bad_rows(host):
    lines = ['{"label": 1, "c": 3}', '{"label": 1, "c": [{"id": 3}]}', "[WARN] rotated"]
    data = {"train": host.write("a.jsonl", "\n".join(lines)), "sparse": ["c"], "max_bad_rows": 2}
    result = host.train(host.write_yaml("job.yaml", data=data))
    assert (result["examples"], result["bad_rows"]) == (1, 2)


def test_a_wildcard_does_not_lead_into_litter(host):
    for folder in ("day", "_temporary"):
        host.write(f"logs/{folder}/part-0", "label,c\n1,a\n")
    for pattern in ("logs/*/part-*", "logs/_temp*/part-*"):
        assert len(previewed(host, {"train": pattern, "sparse": ["c"]})) == 1
