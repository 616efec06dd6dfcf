"""Data in S3. One test holds all, since the server takes seconds to start."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from harness import SHARED, free_port, sets
from pyarrow import csv
from s3 import VARIABLES, flaky_relay, put, s3_server
from tables import FORMATS, click_table, spelled

pytestmark = pytest.mark.unsanitized


def job_and_table(host):
    """Adult if it is here."""
    if not (SHARED / "jobs/adult.yaml").exists():
        return [host.write_job()], click_table()
    names = yaml.safe_load((SHARED / "jobs/adult.yaml").read_text())["data"]["columns"]
    text = (SHARED / "data/adult/adult.data").read_bytes().replace(b", ", b",")
    table = csv.read_csv(
        host.folder / host.write("adult", text), csv.ReadOptions(column_names=names)
    )
    return [SHARED / "jobs/adult.yaml", *sets("data.format=auto", "trainer.epochs=1")], table


def check_formats(host, client):
    job, table = job_and_table(host)
    job += sets("trainer.shuffle=false")
    digests = (
        {host.train(*job)["model_digest"]} if SHARED in getattr(job[0], "parents", []) else set()
    )
    for form in FORMATS:
        put(
            client,
            f"logs/{form}/part",
            contents := spelled(
                table, form, **{"row_group_size": 9000} if form == "parquet" else {}
            ),
        )
        for path in (host.write(form, contents), f"s3://logs/{form}"):
            digests.add(host.train(*job, *sets(f"data.train={path}"))["model_digest"])
    assert len(digests) == 1


def check_listing(host, client, url):
    names = [f"logs/many/day={n % 3}/{n:04}.csv" for n in range(1100)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: put(client, name, b"label,price,user,item\n1,2,a,b\n"), names))
    for litter in ("_SUCCESS", "day=0/.0000.csv.crc", "_temporary/0.csv"):
        put(client, f"logs/many/{litter}", b"junk")
    job = host.write_job(data={"sparse": ["user", "day"]}, trainer={"epochs": 1})
    job = job, *sets("data.eval=null")
    with flaky_relay(url) as (relay, requests):
        assert host.run(
            "worker",
            "preview",
            *job,
            *sets("data.train=s3://logs/many/", f"data.s3.endpoint={relay}"),
        )
    assert any("continuation-token" in path for path in requests)
    result = host.train(*job, *sets("data.train=s3://logs/many"), workers=2)
    assert (result["files"], result["examples"], result["table_rows"]) == (1100, 1100, 4)
    assert (
        host.train(*job, *sets("data.train=s3a://logs/many/day=1/00[0-2]?.csv"))["examples"] == 10
    )


def check_faults(host, client, url):
    job = host.write_job(trainer={"shuffle": False})
    for form in ("gzip", "parquet"):
        put(client, f"logs/flaky/{form}", spelled(click_table(), form))
    flaky = job, *sets("data.train=s3://logs/flaky")
    with flaky_relay(url) as (relay, _):
        through = host.train(*flaky, *sets(f"data.s3.endpoint={relay}"))
    assert through["model_digest"] == host.train(*flaky)["model_digest"]
    assert (
        len(host.run("worker", "predict", through["model"], "s3://logs/flaky/gzip").split()) == 2000
    )
    piped = sets(
        "data.train=s3://logs/flaky/gzip", "data.pipe_command=zcat | head -101", "data.eval=null"
    )
    assert host.train(job, *piped)["examples"] == 200

    host.start("worker", job, *sets("data.train=s3://logs/none")).ends(
        2, "no file matches s3://logs/none"
    )
    host.start("worker", *flaky, variables={"AWS_SECRET_ACCESS_KEY": "wrong"}).ends(
        2, "cannot read s3://logs/flaky"
    )
    dead = sets(f"data.s3={{endpoint: 'http://127.0.0.1:{free_port()}', attempts: 2}}")
    host.start("worker", *flaky, *dead).ends(1, "after 2 attempts")
    client.create_dir("open")
    put(client, "open/f", spelled(click_table(), "csv"))
    guest = (
        "worker",
        "preview",
        job,
        *sets("data.train=s3://open/f", "data.s3={anonymous: true, region: eu-west-1}"),
    )
    host.start(*guest, variables={"AWS_SECRET_ACCESS_KEY": "wrong"}).ends()


def test_s3(host, tmp_path_factory, monkeypatch):
    host.needs_arrow()
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    with s3_server(tmp_path_factory.mktemp("s3")) as (url, client):
        host.everywhere |= {"AWS_ENDPOINT_URL": url}
        check_formats(host, client)
        check_listing(host, client, url)
        check_faults(host, client, url)
