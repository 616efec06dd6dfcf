"""A job with every kind of feature, and rows for it."""

import csv
import io
import random

import numpy as np

FEATURES = {
    "age": {"transform": "standardize", "missing": ["-1"]},
    "band": {"column": "price", "boundaries": [10, 50]},
    "pair": {"width": 2, "transform": "none", "scale": 0.5},
    "user": {"hash_size": 40},
    "number": {"hash": False},
    "tags": {"separator": "|", "pooling": "mean", "weight_separator": ":"},
    "words": {"separator": "space", "pooling": "sqrtn", "weights": "counts"},
    "seen": {"separator": "space", "pooling": "none", "length": 3},
    "early": {
        "column": "seen",
        "separator": "space",
        "pooling": "none",
        "length": 2,
        "keep": "first",
    },
    "price_band": {"column": "price", "quantiles": 4},
    "hour": {"column": "time", "time": "hour_of_week"},
    "both": {"cross": ["item", "tags", "price_band"]},
}
SPARSE = ["user", "item", "number", "tags", "words", "seen", "early", "price_band", "hour", "both"]


def varied_rows(count, seed):
    """Later seeds have more values, some of which the first has never seen."""
    draw = random.Random(seed)

    def some(make, most):
        return [make(draw.randrange(8 + 4 * seed)) for _ in range(draw.randrange(most + 1))]

    def maybe(value):
        return draw.choice(["", "NA"]) if draw.random() < 0.15 else str(value)

    rows = []
    for _ in range(count):
        words = some("w{}".format, 3)
        rows.append(
            {
                "label": str(draw.randrange(2)),
                "price": maybe(draw.randrange(-5, 100)),
                "age": draw.choice(["-1", "20", "35.5", "70"]),
                "pair": f"{draw.random():.3f} {draw.randrange(5)}",
                "user": maybe(f"ü{draw.randrange(30 + 30 * seed)}"),
                "item": maybe(draw.choice(["7", "7.0", "007", "True", "true", f"i{seed}"])),
                "number": maybe(draw.choice([-1, 2**63 + 5, 12, 13 + seed])),
                "tags": "|".join(some(lambda n: f"t{n}:{1 + n % 3}", 3)),
                "words": " ".join(words),
                "counts": " ".join(str(draw.randrange(3)) for _ in words),
                "seen": " ".join(some("s{}".format, 5)),
                "time": maybe(f"2024-01-{10 + draw.randrange(3)}T0{draw.randrange(4)}:30:00+02:00"),
            }
        )
    return rows


def write_dicts(host, name, rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return host.write(name, text.getvalue())


def train_varied(host):
    """The model's folder."""
    job = host.write_yaml(
        data={
            "train": write_dicts(host, "varied.csv", varied_rows(300, 0)),
            "dense": ["price", "age", "band", "pair"],
            "sparse": SPARSE,
            "features": FEATURES,
            "keep_negatives": 0.5,
        },
        model={"embedding_dim": 3, "hidden": [8], "tables": {"history": ["seen", "early"]}},
        parameters=[{"kind": "sparse", "initializer": {"scale": 0.3}}],
        trainer={"lanes": 1, "batch_size": 32},
    )
    return host.train(job)["model"]


SPELLINGS = [
    {"decimal": "comma"},
    {"decimal": "point", "verbatim": True, "time_format": "%y%m%d%H"},
]


def spelled_rows(count, spelling):
    """Values as people and other programs write them."""
    draw = random.Random(0)
    marks = str.maketrans(".,", ",." if spelling["decimal"] == "comma" else ".,")
    times = ["24020117"] if "time_format" in spelling else ["1706785200.5", "1706720400000"]
    with_marks = {
        "size": ["1.234", "1,234", "12,345.5", "-0.5", "TRUE", "no", "None", "na"],
        "pair": ["1.5 2.5", "[0.5; 2]", "3|0.25", "", "NA"],
        "code": ["7", "7.0", "7.00", "7.000", "7,0", "NA", "True", "true"],
        "tags": ["['a'| \"b\"]", "a:0.5 | b", "[]", "NA", "'a'"],
        "time": ["2024-01-31T08:30", *times],
    }
    return [
        {"label": draw.randrange(2)}
        | {name: draw.choice(texts).translate(marks) for name, texts in with_marks.items()}
        for _ in range(count)
    ]


def train_spelled(host, spelling):
    """The model's folder, and its rows."""
    rows = spelled_rows(100, spelling)
    features = {
        "pair": {"width": 2},
        "tags": {"separator": "|", "weight_separator": ":"},
        "time": {"time": "hour"},
    }
    data = {"dense": ["size", "pair"], "sparse": ["code", "tags", "time"], "features": features}
    data |= {"train": write_dicts(host, "spelled.csv", rows)}
    job = host.write_yaml(
        data=data | spelling,
        model={"embedding_dim": 3, "hidden": [8]},
        parameters=[{"kind": "sparse", "initializer": {"scale": 0.3}}],
        trainer={"lanes": 1, "batch_size": 32},
    )
    return host.train(job)["model"], rows


def predicted(host, model, rows):
    """What `worker predict` prints, with a row for each."""
    text = host.run("worker", "predict", model, write_dicts(host, "asked.csv", rows))
    return np.loadtxt(io.StringIO(text), ndmin=2)
