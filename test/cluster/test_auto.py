"""What `strategy.auto` chooses where there is one right answer, and that a run keeps it."""

import pytest
import yaml
from endless import Endless
from harness import ENDLESS, clicks, sets
from nets import distance, strategy
from spaces import with_mounts

AUTO = {"mode": None, "sync": None, "auto": True}
WIDE = {"preset": "dnn", "hidden": [2048] * 7}


def chosen(folder):
    return yaml.safe_load((folder / "auto-strategy.yaml").read_text())


def launch_within(host, megabytes, *arguments):
    """Every daemon finds that memory limit on its control group."""
    group = host.folder / f"cgroup-{megabytes}"
    group.mkdir(exist_ok=True)
    for name, text in {"memory.max": megabytes * 10**6, "memory.stat": "anon 1"}.items():
        (group / name).write_text(f"{text}\n")
    within = with_mounts((group, "/sys/fs/cgroup"))
    return host.start("ms-sched", "launch", *arguments, "--output=out", within=within)


@pytest.mark.parametrize(("workers", "servers"), [(0, 0), (2, 0), (2, 1)])
def test_it_explains_and_stores_a_choice_that_keeps_the_model(host, workers, servers):
    job = host.write_job(strategy=AUTO, trainer={"epochs": 1}, optimizer={"type": "sgd"})
    ours = host.train(job, workers=workers, servers=servers)
    log = host.processes[0].log
    for words in "auto: mode: ", "auto: recomputation: none, as ", "predicted rate":
        assert words in log
    plain = sets("strategy.auto=false")
    assert distance(ours, host.train(job, *plain)) < 1e-5
    file = ours["model"].parent / "auto-strategy.yaml"
    again = host.train(job, file, *plain, workers=workers, servers=servers)
    assert again["model_digest"] == ours["model_digest"]


def test_it_keeps_what_the_job_sets(host):
    fields = {"mode": "ps", "sync": True, "recompute": True, "auto_may_change": ["staleness"]}
    ours = host.train(host.write_job(strategy=AUTO | fields), workers=2)
    info = yaml.safe_load((ours["model"].parent / "job_info.yaml").read_text())["strategy"]
    assert (info["mode"], info["sync"], info["recompute"]) == ("ps", True, True)
    assert chosen(ours["model"].parent) == {"strategy": {}}


def test_it_weighs_other_mathematics_only_where_the_job_allows(host):
    job = host.write_job(strategy=AUTO, optimizer={"type": "momentum"})
    for allowed in None, "staleness", "precision", "compression":
        fields = strategy(auto_may_change=[allowed] if allowed else [])
        out = host.train(job, *fields, workers=1, accelerators=1)["model"].parent
        text = (out / "auto-strategy.yaml").read_text()
        for name in "precision", "compression":
            assert (f"# {name}: " in text) == (name == allowed)
        assert ("asynchronous heter" in text) == (allowed == "staleness")


@pytest.mark.concurrent
def test_a_resumed_run_keeps_its_choice(host):
    run = Endless(host, "collective", servers=1, strategy=AUTO)
    text = (host.folder / "out/auto-strategy.yaml").read_text()
    run.kill("scheduler")
    run.daemons["scheduler"] = host.daemon("ms-sched", *run.arguments).says("keeping the strategy")
    run.advance()
    run.stop()
    # A node may have the job too.
    scheduler = host.daemon("ms-sched", *run.arguments)
    host.daemon("pserver")
    for _ in range(2):
        host.daemon("worker", run.job, *ENDLESS)
    scheduler.says("resuming from checkpoint")
    host.await_training()
    assert "measuring" not in scheduler.log
    assert (host.folder / "out/auto-strategy.yaml").read_text() == text


def test_on_another_cluster_it_chooses_again_for_the_same_lanes(host):
    job = host.write_job(strategy=AUTO, trainer={"lanes": None, "thread_num": 1, "epochs": 1})
    out = host.train(job, workers=3)["model"].parent
    (out / "auto-strategy.yaml").unlink()
    more = *sets("trainer.epochs=2"), *strategy(auto_may_change=["precision"])
    host.start("worker", job, *more, "--output", out).ends(0, "resuming from")
    assert chosen(out)["trainer"] == {"lanes": 3}


def test_with_accelerators_it_chooses_heter(host):
    ours = host.train(
        host.write_job(strategy=AUTO), "--set=strategy.sync=True", workers=1, accelerators=1
    )
    assert chosen(ours["model"].parent)["strategy"] == {"mode": "heter"}


@pytest.mark.unsanitized
@pytest.mark.effect_of("auto")
def test_memory_decides_for_a_pipeline_or_for_nothing(host):
    job = host.write_job(strategy=AUTO, model=WIDE, trainer={"lanes": 1, "epochs": 1})
    host.write_rows("train.csv", clicks(32))
    launch_within(host, 150, job, "--workers=2").ends(
        2, "nothing that fits: at best a worker lacks"
    )
    launch_within(host, 330, job, "--workers=2").ends()
    assert chosen(host.folder / "out")["strategy"]["pipeline_cuts"] == ["hidden5"]


@pytest.mark.unsanitized
def test_memory_decides_for_recomputation(host):
    deep = {"preset": "dnn", "hidden": [128] * 40}
    job = host.write_job(strategy=AUTO, model=deep, trainer={"lanes": 1, "batch_size": 8192})
    launch_within(host, 200, job).ends(0, "recomputation: on, as with 'none' a worker would lack")


@pytest.mark.unsanitized
def test_tables_that_fit_no_node_are_named_before_training(host):
    wide = {"preset": "fm", "embedding_dim": 1024}
    job = host.write_job(strategy=AUTO, model=wide, trainer={"epochs": 1})
    host.write_rows("train.csv", [[n % 2, 1, f"u{n}", f"i{n}"] for n in range(20_000)])
    refused = launch_within(host, 300, job, "--servers=1").ends(2, "at best a pserver lacks 2")
    assert "examples/s," not in refused.log


@pytest.mark.unsanitized
def test_a_gpus_memory_decides_for_recomputation(host):
    host.use_stand_in(STAND_IN_MEMORY_MB=120)
    deep = {"preset": "dnn", "hidden": [64] * 60}
    job = host.write_job(strategy=AUTO, model=deep, trainer={"lanes": 1, "batch_size": 8192})
    host.start("worker", job).says("recomputation: on, as with 'none' a GPU would lack")


@pytest.mark.parametrize(
    ("field", "hint"), [("mode=auto", "strategy.auto: true"), ("stages=2", "'pipeline_stages'")]
)
def test_a_guessed_spelling_is_led_to_the_right_one(host, field, hint):
    host.start("ms-sched", "check", host.write_job(), *sets(f"strategy.{field}")).ends(2, hint)
