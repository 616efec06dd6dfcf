"""The job's description, from a run, from `check` and from `status`."""

import re

import pytest
import yaml
from endless import Endless
from harness import ROOT
from nets import UNMIXED, strategy

PROGRAMS = "origin_startup", "origin_main", "distributed_main"


def described(host, job, *arguments):
    return yaml.safe_load(host.run("ms-sched", "check", job, "--job-info", *arguments))


def test_a_run_writes_it_and_status_prints_it(host):
    run = Endless(host)
    text = host.start("ms-sched", "status", "--job-info", variables=host.variables).ends().out
    assert text == (host.folder / "out/job_info.yaml").read_text()
    info, nodes = yaml.safe_load(text), run.working()
    assert (info["worker_num"], info["server_num"], info["optimizer_name"]) == (2, 2, "adam")
    assert info["worker_ips"] == ["127.0.0.1"] * 2
    assert info["server_endpoints"] == [nodes[f"pserver-{n}"]["address"] for n in range(2)]
    planned = described(host, run.job, "--workers=2", "--servers=2")
    for key in "strategy", *PROGRAMS:
        assert info[key] == planned[key]
    again = host.write_yaml("strategy.yaml", strategy=info["strategy"])
    assert described(host, run.job, again)["strategy"] == info["strategy"]


def test_a_later_evaluation_leaves_it_alone(host):
    out = host.train(host.write_job(), workers=2)["model"].parent
    before = (out / "job_info.yaml").read_text()
    host.run("worker", "job.yaml", "--set=data.eval=train.csv", "--output", out)
    assert host.summary(out)["eval"]["examples"] == 2000
    assert (out / "job_info.yaml").read_text() == before


def test_format_1_keeps_its_keys(host):
    golden = yaml.safe_load((ROOT / "test/golden/job_info-1.yaml").read_text())
    ours = described(host, host.write_job())
    assert ours["version"] == golden["version"]
    assert all(type(ours[key]) is type(value) for key, value in golden.items())


@pytest.mark.parametrize(
    ("fields", "lines"),
    [
        ({"mode": "ps"}, ["pull(vectors.user,", "push(vectors.user@grad,", "each pserver:"]),
        ({}, ["allreduce(spread.weight@grad,", "output.bias = update(spread.weight@grad,"]),
        ({"recompute": True, "amp": True}, ["in bf16", ", again"]),
        ({"enable_auto_fusion": True}, ["smooth = fused(side)  # [9], of drop+smooth"]),
        ({"pipeline": True}, ["each worker of stage 1:", "# to stage 1", "# from stage 0"]),
        ({"mode": "heter"}, ["each accelerator (stage 1):", "push(spread.weight@grad,"]),
    ],
)
def test_the_programs_follow_the_strategy(host, fields, lines):
    job = host.write_job(strategy={"mode": "collective"}, model={"layers": UNMIXED})
    arguments = job, *strategy(**fields), "--workers=2", "--servers=1"
    arguments += ("--accelerators=1",) * (fields.get("mode") == "heter")
    info = described(host, *arguments)
    assert "spread.weight = initialize({type: uniform" in info["origin_startup"]
    assert "spread = dense(x, spread.weight, spread.bias)  # [128]" in info["origin_main"]
    assert "@grad" not in info["origin_main"]
    for line in lines:
        assert line in info["distributed_main"]

    dot = host.run("ms-sched", "check", *arguments, "--dot")
    boxes = dict(re.findall(r'(n\d+_\d+) \[label="(.*)"\]', dot))
    arrows = re.findall(r"(n\d+_\d+) -> (n\d+_\d+)", dot)
    assert len(boxes) == len(re.findall(r"^  \S", info["distributed_main"], re.MULTILINE))
    assert {end for arrow in arrows for end in arrow} <= boxes.keys()
    unread = {label.split()[0] for box, label in boxes.items() if box not in dict(arrows)}
    assert unread <= {"update", "read", "receive"}
