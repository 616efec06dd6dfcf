"""Learns a vector for each user and each item, whose product is a made-up rating.

It runs alone, or as the workers of `ms-sched launch --workers 2 -- python ratings.py`.
"""

import numpy as np

import flotilla

flotilla.set_ps_context(enable_ps=True)
with flotilla.Client() as client:
    adagrad = {"type": "adagrad", "learning_rate": 0.2}
    users, items = (client.table(name, 4, adagrad) for name in ("user", "item"))
    for step in range(client.step, 300):
        random = np.random.default_rng([step, client.rank])
        user, item = random.integers(100, size=64), random.integers(50, size=64)
        rows = client.pull({users: user, items: item})
        error = (rows[users] * rows[items]).sum(1, keepdims=True) - (user % 3 * (item % 2))[:, None]
        slope = 2 * error / len(error)
        client.push({users: (user, slope * rows[items]), items: (item, slope * rows[users])})
        if step % 100 == 99 and client.rank == 0:
            print(f"step {step + 1}: loss {np.mean(error**2):.4f}")
