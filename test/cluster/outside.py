"""Scores rows from an export with ONNX Runtime, by what docs/export.md says and nothing else."""

import bisect
import contextlib
import datetime
import itertools
import json
import math
import re

import numpy as np
import onnxruntime
from safetensors.numpy import load_file
from xxhash import xxh3_64_intdigest

USUAL = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "null", "NULL", "\\N"}
TRUTHS = {"true": 1, "yes": 1, "false": 0, "no": 0}
WORD = 2**64


def mix(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % WORD
    x = (x ^ x >> 27) * 0x94D049BB133111EB % WORD
    return x ^ x >> 31


def cross(left, right):
    return mix((mix(left) + (right + 1) * 0x9E3779B97F4A7C15) % WORD)


def is_missing(text, feature):
    return not text or text in feature["missing"] or (text in USUAL and not feature["verbatim"])


def category(text, feature):
    if is_missing(text, feature):
        return ""
    if feature["verbatim"]:
        return text
    if text in ("True", "TRUE", "False", "FALSE"):
        return text.lower()
    zeros = r"[.,](?!000$)0+" if feature["decimal"] == "comma" else r"\.0+"
    text = re.sub(rf"^(-?\d+){zeros}$", r"\1", text)
    return "" if text in feature["missing"] else text


def read_number(text, decimal):
    for mark in {"point": ".", "comma": ",", "auto": ".,"}[decimal]:
        whole, _, fraction = text.partition(mark)
        if re.fullmatch(r"[-+]?[1-9]\d{0,2}([.,' ]\d{3})+", whole):
            whole = re.sub(r"[.,' ]", "", whole)
        with contextlib.suppress(ValueError):
            return float(f"{whole}.{fraction}" if fraction else whole)
    raise ValueError(text)


def read_time(text, feature):
    with contextlib.suppress(ValueError):
        return datetime.datetime.strptime(text, feature["time_format"] or "")
    if not re.fullmatch(r"[\d.,]+", text):
        return datetime.datetime.fromisoformat(text)
    seconds = read_number(text, feature["decimal"])
    while seconds >= 1e11:
        seconds /= 1000
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC)


def time_part(time, part):
    time = time.astimezone(datetime.UTC) if time.tzinfo else time
    others = {
        "weekday": time.weekday(),
        "hour_of_week": 24 * time.weekday() + time.hour,
        "day_of_year": time.timetuple().tm_yday,
    }
    return others[part] if part in others else getattr(time, part)


def number_of(text, feature):
    if not category(text, feature) or text.lower() in ("none", "na", "n/a", "nan", "null"):
        return None
    if feature["time"]:
        return time_part(read_time(text, feature), feature["time"])
    return TRUTHS[text.lower()] if text.lower() in TRUTHS else read_number(text, feature["decimal"])


def items_of(row, feature, column="column"):
    text, mark = row[feature[column]].strip(), feature["separator"]
    if mark is None and feature.get("width", 1) == 1:
        return [text]
    if is_bracketed := text.startswith("[") and text.endswith("]"):
        text = text[1:-1].strip()
    if is_missing(text, feature):
        return []
    if mark is None:
        items = re.findall(r"[^\s;|]+" if feature["decimal"] == "comma" else r"[^\s;|,]+", text)
    else:
        items = [each.strip() for each in text.split(None if mark == " " else mark)]
    return [re.sub(r"""^(['"])(.*)\1$""", r"\2", each) if is_bracketed else each for each in items]


def dense_of(row, feature):
    out = np.zeros((feature["width"], feature["floats"] // feature["width"]))
    for i, text in enumerate(items_of(row, feature)):
        if (x := number_of(text, feature)) is None:
            continue
        if feature["transform"] == "buckets":
            out[i, bisect.bisect_right(feature["boundaries"], x)] = 1
        elif feature["transform"] == "standardize":
            out[i] = (x - feature["mean"][i]) / feature["deviation"][i]
        else:
            out[i] = math.copysign(math.log1p(abs(x)), x) if feature["transform"] == "log" else x
    return feature["scale"] * out.ravel()


def plain_tokens(row, feature):
    items = items_of(row, feature)
    weights = items_of(row, feature, "weights") if feature["weights"] else ["1"] * len(items)
    for text, weight in zip(items, weights, strict=False):
        if (mark := feature["weight_separator"]) and mark in text:
            text, _, weight = map(str.strip, text.rpartition(mark))
        if feature["time"] or feature["boundaries"] is not None:
            x = number_of(text, feature)
            if x is not None and feature["boundaries"] is not None:
                x = bisect.bisect_right(feature["boundaries"], x)
            text = "" if x is None else str(x)
        text = category(text, feature)
        if text and (weight := number_of(weight, feature | {"time": None})) != 0:
            own = xxh3_64_intdigest(text.encode()) if feature["hash"] else int(text) % WORD
            yield own, weight


def tokens_of(row, feature):
    if feature["cross"]:
        tokens, *others = (tokens_of(row, part) for part in feature["cross"])
        for other in others:
            tokens = [(cross(a, b), v * w) for (a, v), (b, w) in itertools.product(tokens, other)]
    else:
        tokens = list(plain_tokens(row, feature))
    if length := feature["length"]:
        tokens = tokens[-length:] if feature["keep"] == "last" else tokens[:length]
    weights = [weight for _, weight in tokens]
    divisor = {"mean": sum(weights), "sqrtn": math.hypot(*weights)}.get(feature["pooling"], 1)
    return [(i % (feature["hash_size"] or WORD), w / divisor) for i, w in tokens if divisor]


def cells_of(row, feature):
    tokens = tokens_of(row, feature)
    if feature["pooling"] != "none":
        return [tokens]
    cells, padding = [[each] for each in tokens], [[]] * (feature["cells"] - len(tokens))
    return padding + cells if feature["keep"] == "last" else cells + padding


class Export:
    def __init__(self, folder):
        self.folder = folder
        self.manifest = json.loads((folder / "export.json").read_text())
        self.features = json.loads((folder / "features.json").read_text())
        self.tensors = load_file(folder / "tables.safetensors")
        every = self.features["dense"] + self.features["sparse"]
        for feature in every:
            feature |= {key: self.features[key] for key in ("verbatim", "decimal", "time_format")}
            every += feature.get("cross", [])

    def rows(self, table, tensor):
        values = self.tensors[tensor].astype(np.float32)
        if self.manifest["precision"] == "int8":
            values *= self.tensors[f"scales:{tensor}"][:, None]
        return dict(zip(self.tensors[f"ids:{table}"].tolist(), values, strict=True))

    def inputs(self, rows):
        dense = [[x for f in self.features["dense"] for x in dense_of(row, f)] for row in rows]
        cells = [[c for f in self.features["sparse"] for c in cells_of(row, f)] for row in rows]
        most = max((len(cell) for each in cells for cell in each), default=0) or 1
        ids = np.zeros((len(rows), len(cells[0]), most), np.uint64)
        weights = np.zeros(ids.shape, np.float32)
        for r, c in np.ndindex(ids.shape[:2]):
            for k, token in enumerate(cells[r][c]):
                ids[r, c, k], weights[r, c, k] = token
        inputs = {"dense": np.float32(dense), "ids": ids.view(np.int64), "weights": weights}
        for lookup in self.features["lookups"]:
            vectors = np.zeros((len(rows), len(lookup["fields"]), lookup["dim"]), np.float32)
            for f, field in enumerate(lookup["fields"]):
                known = self.rows(field["table"], field["tensor"])
                for r, each in enumerate(cells):
                    vectors[r, f] = sum(w * known[i] for i, w in each[field["cell"]] if i in known)
            inputs[lookup["input"]] = vectors
        return inputs

    def score(self, rows, file, output="scores"):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(self.folder / file, options)
        inputs = self.inputs(rows)
        return session.run(
            [output], {each.name: inputs[each.name] for each in session.get_inputs()}
        )[0]
