"""Small dated logs whose ids drift, and readers of what a job makes of them."""

import datetime
import json
import os
import random

import numpy as np
from harness import clicks
from safetensors.numpy import load_file
from xxhash import xxh3_64_intdigest

DATED = {"train": "days/%Y-%m-%d", "eval": None}


def day(number):
    return str(datetime.date(2024, 2, 26) + datetime.timedelta(number))


def drifting(number, count=400):
    """Each day ten users are new, and ten have gone. Items stay, and some are rare."""
    draw = random.Random(number)
    return [
        [label, price, f"u{int(user[1:]) + 10 * number}", f"{item}-{int(draw.expovariate(0.3))}"]
        for label, price, user, item in clicks(count, seed=number)
    ]


def write_day(host, number, rows=None):
    """It has long been quiet."""
    draft = host.write_rows("draft/part-0.csv", drifting(number) if rows is None else rows)
    os.utime(draft, (1e9, 1e9))
    (host.folder / "days").mkdir(exist_ok=True)
    draft.parent.rename(host.folder / "days" / day(number))


def write_daily_job(host, days, **sections):
    for number in days:
        write_day(host, number)
    usual = {
        "data": DATED,
        "model": {"hidden": [8]},
        "trainer": {"epochs": 1},
        "passes": {"last": "latest"},
    }
    merged = {name: usual.get(name, {}) | keys for name, keys in sections.items()}
    return host.write_job(**(usual | merged))


def id_of(key):
    return xxh3_64_intdigest(str(key).encode())


def rows_of(folder, table, parameter):
    """A model's rows by id. A delta is applied to its base, as docs/model-format.md says."""
    base = json.loads((folder / "manifest.json").read_text()).get("base")
    rows = rows_of(folder.parent / base["pass"], table, parameter) if base else {}
    for path in folder.glob("tables-*.safetensors"):
        part = load_file(path)
        for gone in part.get(f"removed:{table}", np.zeros(0)).tolist():
            rows.pop(gone, None)
        rows.update(zip(part[f"ids:{table}"].tolist(), part[parameter].tolist(), strict=True))
    return rows


def outcomes(summary):
    return {each["name"]: each["outcome"] for each in summary["passes"]}
