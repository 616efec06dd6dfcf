"""Each asynchronous knob, read from the counters of a real cluster."""

import signal
import time

import numpy as np
import pytest
from endless import Endless
from harness import sets, shared
from slope import assert_ends_at, write_slope
from test_faults import stuck_work
from weights import read_model

STRATEGIES = {
    "geo": ["strategy.async_k_step=5"],
    "half": ["strategy.use_thread_barrier=true"],
    "merging": [
        "strategy={max_merge_var_num: 3, thread_pool_size: 2, independent_recv_thread: true}"
    ],
    "downpour": ["trainer.device_worker=downpour"],
    "bounded": ["strategy={max_staleness: 1, max_merge_var_num: 2}"],
}


def slide(host, steps=60, lanes=4, threads=4, trainer=None, times=None, **strategy):
    """The counters of one worker, after a run whose end shows that no gradient was lost."""
    job = write_slope(
        host,
        steps,
        lanes,
        rate=2**-10,
        strategy={"sync": False, **strategy},
        trainer={"thread_num": threads} | (trainer or {}),
    )
    result = host.train(job, workers=1, servers=2)
    assert result["examples"] == 4 * lanes * steps
    assert_ends_at(result["model"], -(times or lanes * steps) * 2**-10)
    return result["counters"]["worker-0"]


@pytest.mark.effect_of("async_k_step")
def test_geo_pushes_once_a_window_and_shares_the_change_among_lanes(host):
    assert slide(host, async_k_step=25, times=60)["pushes"] == 4 * 3


@pytest.mark.parametrize("optimizer", ["sgd", "{type: lamb, clip_global_norm: 0.1, epsilon: 1e-3}"])
def test_geo_with_one_lane_is_local_training(host, optimizer):
    job = host.write_job(trainer={"lanes": 1, "batch_size": 64, "epochs": 1})
    common = sets(f"optimizer={optimizer}", "cluster.replication_factor=2")
    geo = sets("strategy={sync: false, async_k_step: 7}")
    expected, _ = read_model(host.train(job, *common)["model"])
    weights, _ = read_model(host.train(job, *common, *geo, workers=1, servers=3)["model"])
    for name, values in expected.items():
        np.testing.assert_allclose(weights[name], values, rtol=0, atol=1e-5)


@pytest.mark.effect_of("max_merge_var_num")
def test_merging_makes_fewer_pushes_of_the_same_sum(host):
    counters = slide(host, max_merge_var_num=4, send_wait_times=1000)
    assert (counters["gradients"], counters["pushes"], counters["dense_pulls"]) == (240, 60, 61)
    assert "short_merges" not in counters


@pytest.mark.effect_of("send_wait_times")
def test_a_merge_that_does_not_fill_in_time_is_sent_as_it_is(host):
    counters = slide(host, threads=1, max_merge_var_num=200, send_wait_times=0)
    assert counters["short_merges"] > 2


@pytest.mark.effect_of("send_queue_size", "thread_pool_size")
def test_the_queue_and_the_pool_keep_their_bounds(host):
    narrow = slide(host, 300, send_queue_size=1)
    assert (narrow["most_queued"], narrow["most_in_flight"]) == (1, 1)
    wide = slide(host, 300, send_queue_size=3, thread_pool_size=2)
    assert 1 < wide["most_queued"] <= 3
    assert wide["most_in_flight"] == 2


@pytest.mark.parametrize("least", [1, 1999])
@pytest.mark.effect_of("independent_recv_thread", "min_send_grad_num_before_recv")
def test_a_thread_of_its_own_pulls_while_pushes_are_under_way(host, least):
    counters = slide(host, 1500, independent_recv_thread=True, min_send_grad_num_before_recv=least)
    assert 1 < counters["dense_pulls"] <= 1 + 6000 // (least + 1)
    assert least > 1 or counters["pulls_during_sends"] > 0


@pytest.mark.concurrent
@pytest.mark.effect_of("use_thread_barrier")
def test_threads_that_meet_push_their_mean_once(host):
    assert slide(host, use_thread_barrier=True, times=60)["pushes"] == 60
    uneven = slide(host, lanes=3, threads=2, use_thread_barrier=True, times=120)
    assert (uneven["gradients"], uneven["pushes"]) == (180, 120)


@pytest.mark.concurrent
@pytest.mark.effect_of("runtime_split_send_recv")
def test_split_requests_give_the_same_model(host):
    job = host.write_job(model={"hidden": [600, 100]}, trainer={"epochs": 1})
    split = host.train(job, *sets("strategy.runtime_split_send_recv=true"), workers=2)
    assert split["model_digest"] == host.train(job)["model_digest"]
    assert split["counters"]["worker-0"]["frames"] == 5 * split["steps"]


def test_the_puller_goes_on_after_a_thread_has_finished(host):
    """The first thread has two lanes, so the second is done when that has 1,500 batches left."""
    puller = {"device_worker": "downpour", "pull_dense": {"threshold": 500, "sleep_time_ms": 1}}
    assert 4 < slide(host, 1500, lanes=3, threads=2, trainer=puller)["dense_pulls"] <= 7
    asleep = {"device_worker": "downpour", "pull_dense": {"sleep_time_ms": 60000}}
    assert slide(host, trainer=asleep)["dense_pulls"] == 1


def test_hogwild_has_no_pservers(host):
    job = host.write_job(
        strategy={"mode": None, "sync": None}, trainer={"device_worker": "hogwild"}
    )
    host.run("ms-sched", "launch", job, "--workers=2", "--output=out")
    assert sorted(host.summary()["counters"]) == ["worker-0", "worker-1"]
    assert host.summary()["eval"]["auc"] > 0.6


@pytest.mark.parametrize("bound", [None, 0, 3])
@pytest.mark.effect_of("async")
def test_a_stalled_worker_holds_the_others_back_only_under_a_bound(host, bound):
    run = Endless(host, "async", f"strategy.max_staleness={'null' if bound is None else bound}")
    run["worker-1"].popen.send_signal(signal.SIGSTOP)
    time.sleep(0.5)
    step = host.status()["step"]
    if bound is None:
        run.advance(50)
    else:
        time.sleep(0.3)
        assert host.status()["step"] <= step + bound + 1
    run["worker-1"].popen.send_signal(signal.SIGCONT)
    run.advance(20)


@pytest.mark.concurrent
@pytest.mark.parametrize("name", ["geo", "half", "downpour"])
def test_no_lane_leads_by_more_than_the_bound(host, name):
    job = host.write_job(strategy={"sync": False, "max_staleness": 5}, trainer={"thread_num": 2})
    result = host.train(job, *sets(*STRATEGIES[name]), workers=3, servers=2)
    assert result["counters"]["pserver-0"]["most_lead"] <= 5
    assert result["eval"]["auc"] > 0.6


@pytest.mark.concurrent
@pytest.mark.parametrize("name", STRATEGIES)
def test_each_row_is_trained_once_through_checkpoints_and_deaths(host, name):
    changes = [*STRATEGIES[name], "trainer={thread_num: 2, stat_vars: [label]}"]
    faults = ["cluster.replication_factor=2", "checkpoint.every_seconds=0.2"]
    run = Endless(host, "async", *changes, *faults, servers=3)
    run.kill("worker-0")
    host.daemon("worker")
    run["scheduler"].says("recovered at")
    run.advance()
    run.kill("pserver-1")
    run["scheduler"].says("copies of shards are whole")
    summary = run.check(*changes)
    clicked = (host.folder / "train.csv").read_text().count("\n1,")
    assert summary["stats"]["label"] == clicked * summary["examples"] // 2000


@pytest.mark.parametrize("name", ["half", "merging"])
def test_a_merge_that_reached_only_one_pserver_is_finished(host, name):
    """The frozen pserver's socket takes only a part of so large a push."""
    changes = [*STRATEGIES[name], "model.hidden=[2000, 2000]", "trainer.thread_num=2"]
    job = host.write_job(strategy={"sync": False}, trainer={"epochs": 1, "batch_size": 64})
    daemons = host.cluster(job, *sets(*changes), workers=1)
    host.await_training()
    daemons["pserver-1"].popen.send_signal(signal.SIGSTOP)
    time.sleep(0.5)
    daemons["worker-0"].popen.kill()
    daemons["pserver-1"].popen.send_signal(signal.SIGCONT)
    host.daemon("worker")
    daemons["scheduler"].ends()
    assert "each row once in 1 whole epoch" in host.run("ms-sched", "inspect", "out/model")


def test_lanes_that_resume_far_apart_within_a_window_go_on(host):
    """The stop comes while the first lane is in its one window, and the second has not begun."""
    job = host.write_job(
        strategy={"sync": False, "async_k_step": 1000, "max_staleness": 5},
        model={"hidden": [700, 700]},
        trainer={"lanes": 2, "thread_num": 1, "batch_size": 4, "epochs": 1},
    )
    daemons = host.cluster(job, workers=1, servers=1)
    host.await_training()
    daemons["scheduler"].popen.terminate()
    daemons["scheduler"].ends(-signal.SIGTERM)
    host.run("worker", job, *sets("trainer.epochs=2"), "--output=out")
    assert host.summary()["examples"] == 4000


@pytest.mark.unsanitized
def test_polls_do_not_hide_a_stuck_worker(host):
    changes = "trainer={device_worker: hogwild, thread_num: 1}", "cluster.progress_timeout=2"
    run = Endless(host, "async", "strategy.max_staleness=2", *changes, servers=0)
    with stuck_work(run["worker-1"].pid):
        run["scheduler"].says("is stuck")
    run["worker-1"].ends(1, "is stuck")


@pytest.mark.parametrize("name", ["geo", "merging"])
def test_a_gpu_takes_part(host, name):
    host.use_stand_in()
    job = write_slope(host, 10, strategy={"sync": False}, trainer={"device": "cuda"})
    result = host.train(job, *sets(*STRATEGIES[name]))
    assert_ends_at(result["model"], -0.1 if name == "geo" else -0.2)


@pytest.mark.parametrize("name", STRATEGIES)
def test_a_diverging_job_says_so(host, name):
    job = host.write_job(strategy={"sync": False}, optimizer={"type": "sgd", "learning_rate": 1e30})
    host.cluster(job, *sets(*STRATEGIES[name]))["scheduler"].ends(2, "NaN or infinite")


@pytest.mark.parametrize("name", ["geo", "half", "downpour"])
def test_adult(host, name):
    changes = sets("strategy.sync=false", "trainer.thread_num=2", *STRATEGIES[name])
    result = host.train(shared("jobs/adult.yaml"), *changes, workers=2, servers=2)
    assert result["eval"]["auc"] >= 0.92
