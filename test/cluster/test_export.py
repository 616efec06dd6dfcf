"""Exports, scored by ONNX Runtime and an independent reading of the docs."""

import csv
import json
import re
import shutil

import numpy as np
import onnx
import outside
import pytest
import yaml
from cases import CASES, job_of, rows_of
from days import day, write_daily_job
from days import rows_of as saved_rows
from harness import ROOT
from kinds import SPELLINGS, predicted, train_spelled, train_varied, varied_rows, write_dicts
from outside import Export
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

GOLDEN = ROOT / "test/golden"


def export(host, model, *flags, name="export"):
    host.run("worker", "export", model, name, *flags)
    return Export(host.folder / name)


def assert_scores_match(host, model, rows):
    exported, expected = export(host, model), predicted(host, model, rows)
    assert np.ptp(expected) > 1e-3
    for file in "network.onnx", "model.onnx":
        onnx.checker.check_model(exported.folder / file, full_check=True)
        for count in 1, len(rows):
            found = exported.score(rows[:count], file)
            np.testing.assert_allclose(found, expected[:count], rtol=0, atol=1e-5)
    return exported


def with_strangers(path):
    """Its rows, of which some have unseen ids and some missing values."""
    rows = list(csv.DictReader(path.read_text().splitlines()))[:60]
    for number, row in enumerate(rows):
        name = list(row)[number % len(row)]
        is_unseen = number // len(row) % 2 and name in ("user", "item", "city", "seen")
        row[name] = "unseen" if is_unseen else ""
    return rows


@pytest.mark.parametrize("name", CASES)
def test_onnx_runtime_gives_the_scores_of_each_preset(host, name):
    model, rows = host.train(*job_of(name))["model"], with_strangers(rows_of(CASES[name]))
    exported = assert_scores_match(host, model, rows)
    if name == "two_tower":
        query, item = (exported.score(rows, "model.onnx", side) for side in ("query", "candidate"))
        scores = exported.score(rows, "model.onnx")[:, 0]
        np.testing.assert_allclose((query * item).sum(1) / 0.5, scores, atol=1e-5)


def every_op():
    """The layers of the unit tests' list, which has every op, side by side."""
    source = (
        (ROOT / "test/unit/op_cases.h").read_text().partition("kOpCases{")[2].partition("};")[0]
    )
    cases = re.findall(r'"(.*)"', re.sub(r'"\s*\n\s*"', "", source))
    layers = yaml.safe_load("""
        - {name: e, type: embedding, dim: 5}
        - {name: d, type: dense, input: dense_input, units: 15}
        - {name: q, type: dense, units: 5}
        - {type: dense, input: d, units: 80}
        - {name: i, type: reshape, shape: [5, 4, 4]}""")
    cases = [each for each in cases if "retrieval" not in each]
    for number, case in enumerate(cases):
        layers += yaml.safe_load("[" + re.sub(r"\bs\b", f"s{number}", case) + "]")
        layers += [{"type": "reshape", "name": f"tried{number}"}]
    assert len(cases) > 50
    joined = {"type": "concat", "input": [f"tried{number}" for number in range(len(cases))]}
    return [*layers, joined, {"type": "dense"}]


def test_onnx_runtime_gives_the_scores_of_every_op(host):
    rows = [
        {
            "label": r["label"],
            "x": r["price"],
            "y": r["age"],
            "a": r["user"],
            "b": r["item"],
            "c": r["number"],
        }
        for r in varied_rows(40, 0) + varied_rows(40, 1)
    ]
    job = host.write_yaml(
        data={
            "train": write_dicts(host, "t.csv", rows[:40]),
            "dense": ["x", "y"],
            "sparse": list("abc"),
        },
        model={"layers": every_op(), "tables": {"shared": ["a", "b"]}},
        parameters=[{"kind": "sparse", "initializer": {"scale": 0.5}}],
        trainer={"lanes": 1, "batch_size": 8},
    )
    assert_scores_match(host, host.train(job)["model"], rows)


def test_the_description_covers_every_kind_of_feature(host):
    exported = assert_scores_match(host, train_varied(host), varied_rows(80, 1))
    for entry in exported.manifest["files"]:
        assert xxh3_64_hexdigest((exported.folder / entry["name"]).read_bytes()) == entry["xxh3"]
    for table in exported.manifest["tables"]:
        ids = exported.tensors[f"ids:{table['name']}"].tolist()
        assert ids == sorted(set(ids)) and len(ids) == table["rows"]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_description_covers_how_values_are_spelled(host, spelling):
    assert_scores_match(host, *train_spelled(host, spelling))


@pytest.mark.parametrize(
    ("precision", "size", "error"), [("fp16", 2, 2**-11), ("int8", 1, 1 / 253)]
)
def test_smaller_tables_are_within_their_rounding(host, precision, size, error):
    model, rows = train_varied(host), varied_rows(50, 1)
    whole, small = export(host, model), export(host, model, "--precision", precision, name="small")
    assert small.tensors["embedding.user"].itemsize == size
    rounded = small.rows("user", "embedding.user")
    for key, row in whole.rows("user", "embedding.user").items():
        assert abs(rounded[key] - row).max() <= error * abs(row).max()
    scores = small.score(rows, "model.onnx")
    np.testing.assert_allclose(scores, small.score(rows, "network.onnx"), atol=1e-6)
    assert 0 < abs(scores - whole.score(rows, "model.onnx")).max() < 0.01


def test_large_tables_stay_out_of_onnx(host):
    model = host.train(host.write_job())["model"]
    host.start("worker", "export", model, "e", "--max-onnx-bytes=1kB").ends(0, "no model.onnx")
    assert [path.name for path in (host.folder / "e").glob("*.onnx")] == ["network.onnx"]


def test_since_has_only_changed_and_removed_rows(host):
    job = write_daily_job(
        host, range(5), tables={"user": {"max_age": 2}}, publish={"base_every": 3}
    )
    published = host.train(job, workers=2, servers=2)["model"].parent / "published"
    old = export(host, published / day(1), name="old")
    for number, since in enumerate([day(1), published / day(1), old.manifest["model"]["digest"]]):
        delta = export(host, published / "latest", "--since", since, name=f"delta{number}")
        assert delta.manifest["since"] == old.manifest["model"]
    assert len(delta.tensors["removed:user"]) > 0 and not (delta.folder / "model.onnx").exists()
    for table in "user", "item":
        tensor = f"embedding.{table}"
        rows, changes = old.rows(table, tensor), delta.rows(table, tensor)
        assert not any(np.array_equal(rows.get(key), row) for key, row in changes.items())
        for key in delta.tensors[f"removed:{table}"].tolist():
            del rows[key]
        applied = {key: row.tolist() for key, row in (rows | changes).items()}
        assert applied == saved_rows(published / day(4), table, tensor)
    assert len(changes) < len(applied)


def test_bad_input_is_named_and_leaves_nothing(host):
    model = host.train(host.write_job())["model"]
    damaged = shutil.copytree(model, host.folder / "damaged")
    (damaged / "dense.safetensors").write_bytes(b"nothing")
    for arguments, saying in [
        (["nowhere", "e"], "holds no model"),
        ([damaged, "e"], "dense.safetensors is damaged"),
        ([model, "e", "--precision=fp8"], "--precision: unknown value 'fp8'"),
        ([model, "e", "--since=2024-01-01"], "is neither a model's folder nor a published"),
        ([model, "e", "--since", GOLDEN / "run-1"], "has other tables"),
        ([model, "e", "--max-onnx-bytes=lots"], "a size, such as"),
        ([model, damaged], "is there already"),
    ]:
        host.start("worker", "export", *arguments).ends(2, saying)
        assert not (host.folder / "e").exists()
    assert (damaged / "manifest.json").exists()


def test_the_test_vectors_in_the_docs_hold(host):
    section = (ROOT / "docs/export.md").read_text().partition("## Test vectors")[2]
    vectors = re.findall(r"^\| `(.*?)` \| `(.*?)` \| (.*?) \|$", section, re.M)
    assert len(vectors) >= 12
    for keys, cells, expected in vectors:
        keys = yaml.safe_load(keys)
        row = dict(zip("ab", cells.replace("\\|", "|").split(" ; "), strict=False))
        kind = "sparse" if "0x" in expected or expected == "none" else "dense"
        name = "c" if "cross" in keys else "a"
        data = {"train": write_dicts(host, "one.csv", [{"label": 1} | row]), kind: [name]}
        job = host.write_yaml(data=data | {"features": {name: keys}}, model={"preset": "lr"})
        shown = host.run("worker", "preview", job).partition(f"{name}=")[2].strip()
        if kind == "sparse":
            found = [f"0x{i}{w}" for i, w in re.findall(r"#(\w{16})(\*[\d.]+)?", shown)] or ["none"]
        else:
            found = shown.strip("[]").split(",")
        assert found == expected.replace("`", "").replace(" × ", "*").split(", ")
    parts = (xxh3_64_intdigest(each) for each in (b"Oslo", b"7"))
    assert f"{outside.cross(*parts):#018x}" in section


def test_the_first_format_is_still_written(host):
    golden, again = Export(GOLDEN / "export-1"), export(host, GOLDEN / "run-1")
    rows = list(csv.DictReader((GOLDEN / "rows.csv").read_text().splitlines()))
    scores = np.loadtxt(GOLDEN / "scores-1.txt", ndmin=2)
    for file in "network.onnx", "model.onnx":
        np.testing.assert_allclose(golden.score(rows, file), scores, atol=1e-5)
    for name in "features.json", "tables.safetensors":
        assert (golden.folder / name).read_bytes() == (again.folder / name).read_bytes()
    assert (
        json.dumps(golden.manifest).partition("files")[0]
        == json.dumps(again.manifest).partition("files")[0]
    )
