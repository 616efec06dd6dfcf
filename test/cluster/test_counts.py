"""What a step costs in allocations, messages and bytes, and what `check` expects it to."""

import re

import pytest
from harness import ROOT, clicks, sets

MODES = {
    "asynchronous": ({"mode": "ps", "sync": False}, 2),
    "synchronous": ({"mode": "ps", "sync": True}, 2),
    "collective": ({"mode": "collective", "sync": True}, 0),
}
UNITS = {"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9}


def estimates(host, *arguments):
    """The table rows, and each role's memory and what it sends and receives in a step."""
    plan = host.run("ms-sched", "check", *arguments)
    figures = {"rows": int(re.search(r"estimates for (\S+) table", plan)[1].replace(",", ""))}
    for role, line in re.findall(r"^#   (worker|pserver) +(.* of memory.*)", plan, re.M):
        figures[role] = [float(n) * UNITS[unit] for n, unit in re.findall(r"(\S+) (.?B)", line)]
    return figures


@pytest.mark.unsanitized
@pytest.mark.parametrize("mode", MODES)
def test_a_steady_step_allocates_nothing(host, mode):
    strategy, servers = MODES[mode]
    job = host.write_job(strategy=strategy, trainer={"thread_num": 2})
    counter = host.folder / "allocations"
    host.everywhere |= {
        "LD_PRELOAD": host.programs.parent / "test/libcount_allocations.so",
        "FLOTILLA_ALLOCATIONS": counter,
    }

    def run(epochs):
        counter.write_bytes(bytes(8))
        summary = host.train(job, *sets(f"trainer.epochs={epochs}"), workers=2, servers=servers)
        return summary["steps"], int.from_bytes(counter.read_bytes(), "little")

    (steps, allocations), (more_steps, more_allocations) = run(5), run(105)
    assert allocations > 0
    # Pools grow a little when more messages than ever before happen to be under way.
    assert (more_allocations - allocations) / (more_steps - steps) < 0.1


@pytest.mark.parametrize("sync", [False, True])
def test_a_batch_is_two_requests_to_each_pserver_and_no_spare_byte(host, sync):
    job = host.write_job(
        strategy={"sync": sync},
        model={"preset": "lr"},
        trainer={"lanes": 2, "batch_size": 10, "epochs": 1, "shuffle": False},
    )
    host.write_rows("train.csv", [[n % 2, n, f"u{n % 5}", "same"] for n in range(400)])
    summary = host.train(job, workers=2, servers=3)
    steps, ids, dense_floats = 20, 5 + 1, 2  # The price's weight, and the bias.
    assert summary["steps"] == steps
    for counters in (summary["counters"][f"worker-{rank}"] for rank in range(2)):
        assert counters["requests"] == 3 * (2 * steps + sync)  # A last one commits.
        assert counters["reply_bytes"] == steps * 4 * (ids + dense_floats)
        assert counters["request_bytes"] == steps * (2 * 8 * ids + 4 * (ids + dense_floats))


@pytest.mark.parametrize(("sync", "lanes"), [(False, 4), (True, 4), (True, 6)])
def test_check_foresees_the_traffic(host, sync, lanes):
    job = host.write_job(strategy={"sync": sync}, trainer={"lanes": lanes})
    expected = estimates(host, job, "--workers", 2, "--servers", 5)
    summary = host.train(job, workers=2, servers=5)

    def most(key):
        return max(each.get(key, 0) for each in summary["counters"].values()) / summary["steps"]

    assert expected["rows"] == summary["table_rows"]
    worker = [most("request_bytes"), most("reply_bytes")]
    server = [most("shard_reply_bytes"), most("shard_request_bytes")]
    assert expected["worker"][1:] == pytest.approx(worker, rel=0.05)
    assert expected["pserver"][1:] == pytest.approx(server, rel=0.1)


def test_check_foresees_the_traffic_of_an_allreduce(host):
    job = host.write_job(
        strategy={"mode": "collective"}, data={"sparse": []}, model={"preset": "dnn"}
    )
    plan = host.run("ms-sched", "check", job, "--workers", 2)
    number, unit = re.search(r"a step sends (\S+) (.?B)", plan).groups()
    summary = host.train(job, workers=2, servers=0)
    sent = summary["counters"]["worker-1"]["communicator_0_bytes"] / summary["steps"]
    assert float(number) * UNITS[unit] == pytest.approx(sent, rel=0.1)


@pytest.mark.unsanitized
def test_check_foresees_the_ids_beyond_its_sample(host):
    rows = 1_000_000
    host.run("worker", "generate", "log.tsv", "--rows", rows)
    with (host.folder / "log.tsv").open("rb") as lines:
        columns = [set() for _ in range(2)]
        for line in lines:
            for values, cell in zip(columns, line.split(b"\t", 16)[14:16], strict=True):
                values.add(cell)
    # The generator draws all 26 columns alike.
    real = 13 * sum(map(len, columns))
    expected = estimates(host, ROOT / "configs/criteo.yaml", *sets("data.train=log.tsv"))
    assert expected["rows"] == pytest.approx(real, rel=0.1)


@pytest.mark.unsanitized
def test_check_foresees_the_ids_of_a_log_that_is_grouped_by_user(host):
    blanks = [f"c{n}" for n in range(999)]  # So many cells leave room for few rows in the sample.
    job = host.write_job(data={"sparse": ["user", *blanks], "eval": []})
    rows = ([n % 2, 1, n // 10, "," * (len(blanks) - 1)] for n in range(50_000))
    host.write_rows("train.csv", rows, header=["label", "price", "user", *blanks])
    assert estimates(host, job)["rows"] == pytest.approx(5000, rel=0.1)


def test_check_counts_each_bad_row_of_its_sample_once(host):
    job = host.write_job()
    rows = clicks(3000)
    rows[5][0] = rows[2500][0] = "maybe"
    host.write_rows("train.csv", rows)
    host.start("ms-sched", "check", job, *sets("data.max_bad_rows=1")).ends(2, "train.csv:2502")
    host.run("ms-sched", "check", job, *sets("data.max_bad_rows=2"))


def test_check_sizes_for_the_table_rows_that_it_is_told(host):
    job = host.write_job()
    assert "need the data, or --table-rows" in host.run("ms-sched", "check", job, "--no-data")
    for more in [], ["--no-data"]:
        expected = estimates(host, job, "--servers", 4, "--table-rows", "1e9", *more)
        row_bytes = 8 + 3 * 4 * 17  # Its id, and 17 weights with Adam's two moments.
        assert expected["rows"] == 10**9
        assert 1 < expected["pserver"][0] / (1e9 / 4 * row_bytes) < 1.25
