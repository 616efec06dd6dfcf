"""Public files, beside pyarrow and scikit-learn."""

import csv

import numpy as np
import pyarrow as pa
import pytest
from harness import SHARED, shared
from pyarrow import parquet
from sklearn.datasets import load_svmlight_file
from tables import id_of, ids, previewed

pytestmark = pytest.mark.unsanitized


def flat(value):
    return [leaf for item in value for leaf in flat(item)] if isinstance(value, list) else [value]


def as_text(value):
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    return value.isoformat(" ") if hasattr(value, "isoformat") else value


def with_label(host, path):
    """A folder's name gives a label to a file that has none."""
    (host.folder / "zero=0").mkdir()
    (host.folder / "zero=0/f").symlink_to(path)
    return {"train": "zero=0", "label": "zero"}


@pytest.mark.parametrize(
    "name",
    sorted(path.relative_to(SHARED).as_posix() for path in SHARED.glob("data/*/*.parquet*"))
    or ["data/none"],
)
def test_parquet(host, name):
    host.needs_arrow()
    table = parquet.read_table(shared(name), coerce_int96_timestamp_unit="us").flatten()
    names = {f"f{number}": name.strip() for number, name in enumerate(table.column_names)}
    features = {key: {"column": name} for key, name in names.items()}
    rows = previewed(
        host, with_label(host, shared(name)) | {"sparse": list(names), "features": features}
    )
    assert len(rows) == table.num_rows
    for key, column in zip(names, table.columns, strict=True):
        values = column.to_pylist()
        if column.type == pa.float32():
            values = [value if value is None else float(str(np.float32(value))) for value in values]
        assert [row[key] for row in rows] == [
            ids(*map(as_text, flat(value))) for value in values
        ], names[key]


@pytest.mark.parametrize(
    "name", ["a9a/a9a.txt", "a9a/a9at", "agaricus/agaricus_train.txt", "agaricus/agaricus_test.txt"]
)
def test_libsvm(host, name):
    matrix, labels = load_svmlight_file(str(shared(f"data/{name}")), zero_based=True)
    rows = previewed(host, {"train": str(shared(f"data/{name}")), "format": "libsvm"})
    assert [row["label"] for row in rows] == (labels > 0).tolist()
    cells = [
        (id_of(index), value) for index, value in zip(matrix.indices, matrix.data, strict=True)
    ]
    assert [row["features"] for row in rows] == [
        cells[a:b] for a, b in zip(matrix.indptr, matrix.indptr[1:], strict=False)
    ]


@pytest.mark.parametrize(
    "name",
    [
        "adult/adult.data",
        "adult/adult.test",
        "parquet-testing/delta_encoding_optional_column_expect.csv",
        *(f"ml-latest-small/{name}.csv" for name in ("ratings", "movies", "tags", "links")),
    ],
)
def test_csv(host, name):
    path, is_adult = shared(f"data/{name}"), name.startswith("adult")
    table = [
        row
        for row in csv.reader(path.open(encoding="utf-8"), skipinitialspace=True)
        if len(row) > 1
    ]
    names = [f"c{n}" for n in range(15)] if is_adult else [name.strip() for name in table.pop(0)]
    data = {
        "sparse": names,
        "verbatim": True,
        "comment": "|",
        "columns": names if is_adult else None,
    }
    rows = previewed(host, with_label(host, path) | data)
    assert [[row[name] for name in names] for row in rows] == [
        [ids(cell) for cell in row] for row in table
    ]


def test_paddles_files(host):
    path = shared("data/paddle-multislot/part-0000")
    names = [f"s{n}" for n in range(1, 103)]
    own_ids = {"features": {"s3..s102": {"hash": False}}}
    rows = previewed(
        host,
        {"train": str(path), "columns": "s1..s102", "label": "s2", "sparse": "s3..s102"} | own_ids,
    )
    for row, line in zip(rows, path.read_text().splitlines(), strict=True):
        words = map(int, line.split())
        slots = {name: [(next(words), 1) for _ in range(next(words))] for name in names}
        assert row == {"s2": slots["s2"][0][0]} | {name: slots[name] for name in names[2:]}

    path = shared("data/paddle-feasign/demo_10")
    rows = previewed(
        host,
        {
            "train": str(path),
            "label": "1",
            "sparse": "2..300",
            "features": {"2..300": {"hash": False}},
        },
    )
    for row, line in zip(rows, path.read_text().splitlines(), strict=True):
        pairs = [word.split(":") for word in line.split()]
        slots = {
            str(n): [(int(value), 1) for value, slot in pairs if slot == str(n)]
            for n in range(1, 301)
        }
        assert row == slots | {"1": slots["1"][0][0]}


def test_lr_on_a9a(host):
    data = {
        "format": "libsvm",
        "train": str(shared("data/a9a/a9a.txt")),
        "eval": str(shared("data/a9a/a9at")),
    }
    optimizer = {"type": "adagrad", "learning_rate": 0.1}
    job = host.write_yaml(
        data=data,
        model={"preset": "lr"},
        optimizer=optimizer,
        trainer={"epochs": 3, "lanes": 2, "batch_size": 64},
    )
    assert host.train(job)["eval"]["auc"] >= 0.90


def test_init_on_adult(host):
    host.needs_arrow()
    job = host.write(
        "job.yaml", host.run("worker", "init", shared("data/adult-parquet/adult.parquet.brotli"))
    )
    assert host.train(job)["eval"]["auc"] >= 0.91
