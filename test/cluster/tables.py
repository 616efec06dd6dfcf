"""One table in every format, and what `worker preview` makes of a file."""

import gzip
import io
import json
import re

import pyarrow as pa
from harness import clicks, sets
from pyarrow import csv, orc, parquet
from xxhash import xxh3_64_intdigest

ARROW_FORMATS = ["parquet", "orc"]
FORMATS = ["csv", "tsv", "gzip", "zstd", "jsonl", *ARROW_FORMATS]


def click_table(count=2000, seed=0):
    """The rows of `clicks`, with users as integers."""
    label, price, user, item = zip(*clicks(count, seed), strict=True)
    user = [int(name[1:]) for name in user]
    return pa.table({"label": label, "price": price, "user": user, "item": item})


def spelled(table, form, **options):
    """Compressed text is in two members."""
    out = io.BytesIO()
    if form == "jsonl":
        return "".join(json.dumps(row) + "\n" for row in table.to_pylist()).encode()
    if form == "parquet":
        parquet.write_table(table, out, **{"row_group_size": 700, **options})
    elif form == "orc":
        orc.write_table(table, out, **{"stripe_size": 4096, **options})
    else:
        csv.write_csv(table, out, csv.WriteOptions(delimiter="\t" if form == "tsv" else ","))
    whole = out.getvalue()
    halves = whole[: len(whole) // 2], whole[len(whole) // 2 :]
    if form == "gzip":
        return b"".join(gzip.compress(half, 1) for half in halves)
    if form == "zstd":
        return b"".join(pa.compress(half, "zstd", asbytes=True) for half in halves)
    return whole


def id_of(value):
    text = json.dumps(value) if isinstance(value, bool) else value
    return xxh3_64_intdigest(text.strip() if isinstance(text, bytes) else str(text).strip())


def previewed(host, data, *assignments, rows=10**9, model=None):
    """For each row its features: a number, a list of numbers, or a list of ids with weights."""
    job = host.write_yaml("preview.yaml", data=data, model={"preset": "lr", **(model or {})})
    found = []
    for line in host.run("worker", "preview", job, f"--rows={rows}", *sets(*assignments)).split(
        "\n"
    )[:-1]:
        found.append(row := {})
        for name, text in re.findall(r"(\S+?)=(.*?)(?:  (?=\S+=)|$)", line):
            ids = re.findall(r"'#([0-9a-f]{16})(?:\*([^,\]]+))?", text)
            if ids or text == "(missing)":
                row[name] = [(int(bits, 16), float(weight or 1)) for bits, weight in ids]
            else:
                row[name] = json.loads(text)
    return found


def ids(*values):
    return [(id_of(value), 1) for value in values if value not in (None, "")]
