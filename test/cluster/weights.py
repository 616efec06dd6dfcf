"""Reads a saved model with the safetensors library, as docs/model-format.md says to."""

import json

import numpy as np
from safetensors.numpy import load_file


def read_model(folder):
    """Every parameter by name, and each table's ids. Rows are in the order of their ids."""
    manifest = json.loads((folder / "manifest.json").read_text())
    weights, ids = load_file(folder / "dense.safetensors"), {}
    parts = [load_file(path) for path in sorted(folder.glob("tables-*.safetensors"))]
    for parameter in manifest["parameters"]:
        if parameter["kind"] == "sparse":
            name, table = parameter["name"], parameter["table"]
            found = np.concatenate([part[f"ids:{table}"] for part in parts])
            ids[table] = np.sort(found)
            weights[name] = np.concatenate([part[name] for part in parts])[np.argsort(found)]
    return weights, ids
