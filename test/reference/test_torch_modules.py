"""flotilla.torch against PyTorch's own modules and optimizers."""

import re

import pytest
from harness import ROOT, sets

PRELUDE = """
import copy, os, signal, sys, torch, flotilla.torch
from torch import nn
from torch.testing import assert_close
flotilla.set_ps_context(enable_ps=True)
ADAGRAD = {"type": "adagrad", "learning_rate": 0.05, "epsilon": 1e-6}
if True:"""

# Every worker also trains PyTorch's own model, on the batches of all.
DEEPFM = """
    class DeepFM(nn.Module):
        def __init__(self, vectors, linear):
            super().__init__()
            self.vectors, self.linear = vectors, linear
            torch.manual_seed(0)
            self.deep = nn.Sequential(nn.Linear(48, 32), nn.Tanh(), nn.Linear(32, 1))

        def forward(self, ids):
            v = self.vectors(ids)
            pairs = (v.sum(1).square() - v.square().sum(1)).sum(1) / 2
            return pairs + (self.linear(ids) + self.deep(v.flatten(1)))[:, 0]

    def loss_of(model, ids):
        return nn.functional.binary_cross_entropy_with_logits(model(ids), (ids[:, 0] % 2).float())

    client, dense = flotilla.default_client(), sys.argv[1]
    ours = DeepFM(
        flotilla.torch.Embedding("vectors", 8, ADAGRAD),
        flotilla.torch.EmbeddingBag("linear", 1, ADAGRAD, mode="sum"),
    )
    model, optimizers = ours, [torch.optim.SGD(ours.parameters(), 0.1)]
    if dense == "shared":
        model, optimizers = flotilla.torch.Shared(ours, {"type": "sgd", "learning_rate": 0.1}), []
    elif dense == "ddp":
        torch.distributed.init_process_group(
            "gloo", f"file://{os.getcwd()}/gloo", rank=client.rank, world_size=client.workers
        )
        model = nn.parallel.DistributedDataParallel(ours)
    every = torch.arange(600)
    vectors, linear = ours.vectors.table, ours.linear.table
    theirs = DeepFM(
        nn.Embedding.from_pretrained(vectors.pull(every), False, sparse=True),
        nn.EmbeddingBag.from_pretrained(linear.pull(every), False, mode="sum", sparse=True),
    )
    optimizers += [
        torch.optim.Adagrad([theirs.vectors.weight, theirs.linear.weight], 0.05, eps=1e-6),
        torch.optim.SGD(theirs.deep.parameters(), 0.1),
    ]
    for step in range(100):
        torch.manual_seed(step)
        ids = torch.randint(100, (client.workers, 32, 6)) + 100 * torch.arange(6)
        loss_of(model, ids[client.rank]).backward()
        loss_of(theirs, ids.flatten(0, 1)).backward()
        if step == 50 and client.rank == 0 and "VICTIM" in os.environ:
            os.kill(int(os.environ["VICTIM"]), signal.SIGKILL)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    model.eval()
    assert_close(model(ids[0]), theirs(ids[0]), rtol=0, atol=1e-4)
    errors = vectors.pull(every) - theirs.vectors.weight, linear.pull(every) - theirs.linear.weight
    print("error", torch.cat(errors, 1).abs().max().item())
"""


def assert_matched(process):
    error = float(re.search(r"error (\S+)", process.ends().out)[1])
    print(error)
    assert error < 1e-4


@pytest.mark.parametrize("dense", ["local", "shared"])
def test_deepfm_matches_sparse_adagrad_alone(host, dense):
    assert_matched(host.start(*host.python(PRELUDE + DEEPFM), dense))


@pytest.mark.parametrize("dense", ["ddp", "shared"])
def test_deepfm_matches_through_the_death_of_a_pserver(host, dense):
    host.size(2, 2)
    changes = sets("trainer.own_loop=true", "cluster.replication_factor=2")
    scheduler = host.daemon("ms-sched", *changes, "--output=out")
    victim, _ = host.daemon("pserver"), host.daemon("pserver")
    variables = {
        "MS_ROLE": "MS_WORKER",
        "VICTIM": victim.pid,
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": 1,
    }
    program = host.python(PRELUDE + DEEPFM)
    for worker in [host.start(*program, dense, variables=host.variables | variables) for _ in "ab"]:
        assert_matched(worker)
    scheduler.ends()
    assert (host.summary()["recoveries"], host.summary()["steps"]) == (1, 100)


def test_bags_padding_and_accumulation_are_as_in_pytorch(host):
    source = """
    client, sgd = flotilla.default_client(), {"type": "sgd", "learning_rate": 1}
    ids, offsets = torch.tensor([1, 0, 2, 2, 3, 0, 1]), torch.tensor([0, 3, 3, 7])
    plain = flotilla.torch.Embedding("e", 3, sgd, padding_idx=0)
    cases = [(plain, nn.Embedding(4, 3, 0), [ids.view(7, 1)])]
    for n, (keys, arguments) in enumerate([
        ({}, [ids, offsets[:3]]),
        ({"mode": "max", "padding_idx": 0}, [ids[:6].view(2, 3)]),
        ({"padding_idx": 0, "include_last_offset": True}, [ids.int(), offsets.int()]),
        ({"mode": "sum"}, [ids, offsets[:3], torch.rand(7)]),
    ]):
        bag = flotilla.torch.EmbeddingBag(f"b{n}", 3, sgd, **keys)
        cases.append((bag, nn.EmbeddingBag(4, 3, **keys), arguments))
    for ours, theirs, arguments in cases:
        first = int(ours.padding_idx is not None)
        real = torch.arange(first, 4)
        theirs.weight.data[first:] = ours.table.pull(real)
        step = client.step
        with flotilla.torch.accumulate():
            for factor in 1, 3:
                for module in ours, theirs:
                    (factor * module(*arguments).mul_(2).sin().sum()).backward()
        assert client.step == step + 1
        assert_close(ours.table.pull(real), (theirs.weight - theirs.weight.grad)[first:].detach())
    ours = cases[0][0]
    assert not ours.table.pull([0], create=False).any() and not ours.eval()(torch.tensor([9])).any()
    """
    host.run(*host.python(PRELUDE + source))


def test_prefetching_is_training_on_the_weights_of_the_step_before(host):
    source = """
    from pytest import raises
    sgd = {"type": "sgd", "learning_rate": 0.1}
    rows = flotilla.torch.Embedding("e", 3, sgd, padding_idx=0)
    theirs = nn.Sequential(nn.Embedding(9, 3, 0), nn.Linear(3, 1))
    ours = flotilla.torch.Shared(nn.Sequential(rows, copy.deepcopy(theirs[1])), sgd)
    theirs[0].weight.data[1:] = rows.table.pull(torch.arange(1, 9))
    batches, old = torch.randint(9, (21, 4, 2)), copy.deepcopy(theirs)
    for ids, following in zip(batches, batches[1:]):
        loss = ours(ids).cos().sum()
        flotilla.torch.prefetch({ours: None, rows: following})
        loss.backward()
        assert_close(loss, expected := old(ids).cos().sum())
        gradients = torch.autograd.grad(expected, list(old.parameters()))
        old = copy.deepcopy(theirs)
        for weight, gradient in zip(theirs.parameters(), gradients):
            weight.data -= 0.1 * gradient
    assert_close(ours(following), old(following))
    assert_close(ours.eval()(following), theirs(following))
    flotilla.torch.prefetch({rows: torch.tensor([99])})
    assert not rows(torch.tensor([99])).any()
    with raises(TypeError, match="a Linear is no Embedding"):
        flotilla.torch.prefetch({theirs[1]: None})
    """
    host.run(*host.python(PRELUDE + source))


def test_a_failed_or_nested_backward_pass_is_no_step(host):
    source = """
    from pytest import raises
    from torch.utils.checkpoint import checkpoint
    client, ids = flotilla.default_client(), torch.tensor([1])
    rows = flotilla.torch.Embedding("e", 1, {"type": "sgd", "learning_rate": 1},
                                    {"type": "constant", "scale": 0})
    client.table("named", 1, "adam", "normal")
    model = flotilla.torch.Shared(nn.Linear(1, 1))
    early = torch.ones(1, requires_grad=True) * 2
    early.register_hook(lambda gradient: 1 / 0)
    with raises(ZeroDivisionError):
        (early + rows(ids)).sum().backward()
    rows(ids).sum().backward()
    assert (client.step, rows(ids).item()) == (1, -1)
    def nested():
        x = torch.ones(1, requires_grad=True)
        checkpoint(lambda x: x * rows(ids), x, use_reentrant=True).sum().backward()
    with raises(flotilla.Error, match="use_reentrant=False"):
        nested()
    with flotilla.torch.accumulate():
        nested()
    assert (client.step, rows(ids).item()) == (2, -2)
    model.eval()(model(rows(ids))).sum().backward()
    """
    host.run(*host.python(PRELUDE + source))


def test_the_example_trains(host):
    program = host.python((ROOT / "configs/examples/deepfm.py").read_text())
    text = host.run("ms-sched", "launch", "--workers=2", "--servers=2", "--", *program)
    assert float(re.search(r"step 200: loss (\S+)", text)[1]) < 0.6


def test_scoring_leaves_the_threads_of_pytorch_alone(host):
    source = """
    import pathlib, csv
    torch.set_num_threads(2)
    rows = next(csv.DictReader(open(pathlib.Path(sys.argv[1]) / "rows.csv")))
    flotilla.load(pathlib.Path(sys.argv[1]) / "run-1").predict(rows)
    assert torch.get_num_threads() == 2
    """
    host.run(*host.python(PRELUDE + source), ROOT / "test/golden")
