"""The rules that PyTorch has, against its own optimizers."""

import numpy as np
import pytest
import torch
from rule_checks import assert_follows
from rules import RULES, job_of

OPTIMIZERS = {
    "sgd": (torch.optim.SGD, {}),
    "momentum": (torch.optim.SGD, {"momentum": 0.8}),
    "nesterov": (torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
    "adagrad": (torch.optim.Adagrad, {"eps": 1e-4}),
    "adam": (torch.optim.Adam, {"betas": (0.8, 0.99), "eps": 1e-4}),
    "adamw": (torch.optim.AdamW, {"weight_decay": 0.5, "eps": 1e-4}),
    "adamax": (torch.optim.Adamax, {"eps": 1e-9}),
    "decayed_adagrad": (torch.optim.RMSprop, {"alpha": 0.9, "eps": 1e-3}),
    "adadelta": (torch.optim.Adadelta, {"rho": 0.9}),
    "rmsprop": (torch.optim.RMSprop, {"alpha": 0.95, "eps": 1e-12}),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_hundred_steps_match_pytorch(host, name):
    """Rows that a step does not touch are put back as they were, with their state."""

    def make(options, first, _is_sparse):
        kind, settings = OPTIMIZERS[name]
        weights = torch.tensor(first)
        optimizer = kind([weights], lr=options.get("learning_rate", 0.001), **settings)

        def step(w, g):
            untouched = torch.tensor(np.isnan(g))
            before = {key: value.clone() for key, value in optimizer.state[weights].items()}
            weights.grad = torch.tensor(np.nan_to_num(g))
            optimizer.step()
            weights[untouched] = torch.tensor(w)[untouched]
            for key, value in optimizer.state[weights].items():
                if key != "step":
                    value[untouched] = before[key][untouched] if key in before else 0
            return weights.numpy().copy()

        return step

    assert_follows(host, RULES[name], host.train(*job_of(RULES[name]), workers=2, servers=3), make)
