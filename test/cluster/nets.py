"""Small models for the tests of the dense strategies."""

import json

import numpy as np
from weights import read_model

# It has something for every pass, and one parameter that is large enough to be compressed.
BUSY = [
    {"name": "vectors", "type": "embedding", "dim": 4},
    {"name": "x", "type": "concat", "input": ["vectors", "dense_input"]},
    {"name": "spread", "type": "dense", "units": 128},
    {"name": "image", "type": "reshape", "shape": [4, 4, 8]},
    {"type": "relu"},
    {"name": "depthwise", "type": "depthwise_conv", "bias": False},
    {"name": "norm", "type": "batch_norm", "activation": "tanh"},
    {"type": "add", "input": ["norm", "image"]},
    {"type": "tanh"},
    {"name": "large", "type": "dense", "units": 128},
    {"name": "side", "type": "dense", "input": "x", "units": 9},
    {"name": "drop", "type": "dropout", "rate": 0.2},
    {"name": "smooth", "type": "silu"},
    {"type": "concat", "input": ["smooth", "large"]},
    {"name": "output", "type": "dense"},
]
UNMIXED = [{"name": "norm", "type": "layer_norm"} if x["type"] == "batch_norm" else x for x in BUSY]


def strategy(**fields):
    return ["--set", f"strategy={json.dumps(fields)}"]


def weights_of(result):
    return read_model(result["model"])[0]


def distance(one, other):
    """The largest difference between the weights of two results."""
    ours, theirs = weights_of(one), weights_of(other)
    assert ours.keys() == theirs.keys()
    return max(np.abs(ours[name] - theirs[name]).max() for name in ours)


def counted(result, name):
    """A counter's values, on the nodes that have it."""
    return [own[name] for own in result["counters"].values() if name in own]
