"""Pretrained vectors on their way in, and tables on their way out."""

import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from days import id_of, rows_of
from harness import sets

KEYS = ["u1", "u2", "New York", "7"]
VECTORS = np.arange(12, dtype=np.float32).reshape(4, 3) / 8
EXPECTED = dict(zip(map(id_of, KEYS), VECTORS.tolist(), strict=True))
LINES = "".join(
    f"{key} {' '.join(map(str, row))}\n" for key, row in zip(KEYS, VECTORS, strict=True)
)


def write_job(host, **sections):
    return host.write_job(model={"preset": "dnn", "embedding_dim": 3, "hidden": [4]}, **sections)


def with_vectors(path, **keys):
    rule = {"name": "embedding.user", "vectors": str(path), "frozen": True} | keys
    return sets(f"parameters=[{json.dumps(rule)}]")


def users(result):
    return rows_of(result["model"], "user", "embedding.user")


def write_vectors(host, name):
    path = host.folder / name
    if name.endswith(".parquet"):
        host.needs_arrow()
        columns = (
            {"emb": VECTORS.tolist()}
            if "list" in name
            else dict(zip("xyz", VECTORS.T, strict=True))
        )
        pq.write_table(pa.table(columns | {"user": KEYS}), path)
    elif name.endswith(".npy"):
        np.save(path, np.asfortranarray(VECTORS.astype(np.float64)))
        host.write("v.keys.txt", "\n".join(KEYS))
    elif name.endswith(".gz"):
        path.write_bytes(gzip.compress(LINES.encode()))
    else:
        host.write(name, "\ufeff4 3\r\n" + LINES.replace("\n", " \r\n"))
    return name


@pytest.mark.parametrize("name", ["list.parquet", "wide.parquet", "v.npy", "glove.gz", "v.vec"])
def test_pretrained_vectors_are_the_first_rows(host, name):
    ours = users(host.train(write_job(host), *with_vectors(write_vectors(host, name))))
    assert len(ours) == 52 and {key: ours[key] for key in EXPECTED} == EXPECTED


def test_they_do_not_undo_what_a_first_model_has_learnt(host):
    job = write_job(host)
    vectors = with_vectors(write_vectors(host, "v.txt"))
    first = host.train(job)
    start = sets(f"trainer.init_from={first['model']}")
    assert users(host.train(job, *vectors, *start)) == users(first)
    assert users(host.train(job, *vectors, *start, *sets("trainer.init_reset=[user]"))).items() >= (
        EXPECTED.items()
    )


def test_an_arrays_keys_may_be_an_array_or_the_numbers_of_its_rows(host):
    job = write_job(host)
    np.save(host.folder / "v.npy", VECTORS)
    np.save(host.folder / "ids.npy", np.array([40, 30, 20, 10]))
    assert users(host.train(job, *with_vectors("v.npy")))[id_of(1)] == VECTORS[1].tolist()
    keyed = host.train(job, *with_vectors("v.npy", vector_keys="ids.npy"), workers=1, servers=2)
    assert users(keyed)[id_of(30)] == VECTORS[1].tolist()


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["5 1 0 0 3 0 0.5 9", "6 1 0 0 200 9 0.25 9 1 2 9"], {5: [0.5, 0, 0], 6: [0.25, 1, 2]}),
        (["5 1 0 0 3 0 0.5 9", "6 1 0 0 200 9 0.25 9 1 2 3 9"], {5: [0, 0, 0], 6: [1, 2, 3]}),
        (["5\t3\t0\t1\t1,2,3,9,9,9,", "6\t1\t0\t1\t4,5,6,9,9,9,"], {5: [1, 2, 3], 6: [4, 5, 6]}),
    ],
)
def test_paddles_tables_are_read_by_id(host, lines, expected):
    for number, line in enumerate(lines):
        host.write(f"table/part-000-0000{number}", line + "\n")
    ours = users(host.train(write_job(host), *with_vectors("table")))
    assert {key: ours[key] for key in expected} == expected


@pytest.mark.parametrize("keeps", [True, False])
@pytest.mark.parametrize("name", ["t.parquet", "t.npy", "t.txt", "t.paddle"])
def test_a_dumped_table_loads_again(host, name, keeps):
    if name.endswith(".parquet"):
        host.needs_arrow()
    job = write_job(host, tables={"user": {"keep_keys": keeps}}, trainer={"epochs": 1})
    with (host.folder / "train.csv").open("a") as file:
        file.write('1,2,"New\tYork",i1\n1,2,id:5,i1\n')
    first = host.train(job)
    is_paddle = name.endswith(".paddle")
    host.run("worker", "dump-table", first["model"], "user", name, *["--format=paddle"] * is_paddle)
    keys = {"vector_format": "paddle"} if is_paddle else {}
    assert users(host.train(job, *with_vectors(name, **keys))) == users(first)
    key = "u7" if keeps else f"id:{id_of('u7')}"
    if name.endswith(".parquet"):
        rows = {row["hashed_id"]: row for row in pq.read_table(host.folder / name).to_pylist()}
        assert rows[id_of("New\tYork")]["key"] == ("New\tYork" if keeps else None)
        assert rows[id_of("u7")]["vector"] == users(first)[id_of("u7")]
        folded = host.train(job, *with_vectors(name), *sets("data.features.user.hash_size=99999"))
        assert (len(users(folded)) <= len(rows) + 1) == keeps
    elif name.endswith(".npy"):
        place = (host.folder / "t.keys.txt").read_text().split("\n").index(key)
        assert np.load(host.folder / name)[place].tolist() == users(first)[id_of("u7")]
    elif not is_paddle:
        assert f"\n{key} " in (host.folder / name).read_text()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a 1 2 3\nb 1 2\n", "v.txt:2: the vector has 2 values, and the parameter 3"),
        ("a 1 2 3 4\n", "v.txt:1: the vector has 4 values"),
        ("2 5\n", "v.txt:1: the vector has 5 values"),
        ("2 3\na 1 2 3\n", "says that it has 2 vectors, and has 1"),
        ("a 1 nan 3\n", "v.txt:1: 'nan' is not a finite number"),
        ("", "has no vector"),
    ],
)
def test_a_wrong_file_of_vectors_is_named(host, text, words):
    host.start("worker", write_job(host), *with_vectors(host.write("v.txt", text))).ends(2, words)


def test_a_dump_that_cannot_be_made_leaves_nothing(host):
    model = host.train(write_job(host))["model"]
    host.start("worker", "dump-table", model, "embedding.usr", "t.txt").ends(2, "'embedding.user'")
    host.start("worker", "dump-table", model, "user", "t.csv").ends(2, "give --format")
    assert not list(host.folder.glob("t.*"))
