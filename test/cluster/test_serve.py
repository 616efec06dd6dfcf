"""`worker serve`, as NVIDIA's tritonclient, wrk and plain HTTP see it."""

import contextlib
import http.client
import json
import re
import select
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.http as triton
from cases import job_of
from credentials import get, http_port, make_certificates, tls_context
from days import day, write_daily_job
from harness import clicks, until
from kinds import SPELLINGS, predicted, train_spelled, train_varied, varied_rows

INFER = "/v2/models/model/infer"


class Server:
    def __init__(self, host, model, *flags, **variables):
        self.process = host.start("worker", "serve", model, "--port=0", *flags, variables=variables)
        self.port = http_port(self.process)

    def connect(self, context=None):
        if context:
            return http.client.HTTPSConnection("127.0.0.1", self.port, timeout=60, context=context)
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)

    def post(self, body, path=INFER, connection=None, **headers):
        own = connection or self.connect()
        own.request("POST", path, json.dumps(body) if isinstance(body, dict) else body, headers)
        reply = own.getresponse()
        return reply.status, json.loads(reply.read())

    def metric(self, name):
        text = get(self.port, "/metrics")[1]
        found = re.search(rf"^flotilla_serve_{re.escape(name)} (\S+)$", text, re.M)
        return float(found[1]) if found else None

    def version(self):
        return json.loads(get(self.port, "/v2/models/model")[1])["versions"][0]


def tensor(name, datatype, data, shape=None):
    return {"name": name, "datatype": datatype, "shape": shape or [len(data)], "data": data}


def request_of(rows):
    _, price, user, item = map(list, zip(*rows, strict=True))
    inputs = [tensor("price", "FP32", price), tensor("user", "BYTES", user)]
    return {"inputs": [*inputs, tensor("item", "BYTES", item)]}


def scores_of(host, model, rows):
    return predicted(
        host, model, [dict(zip(("label", "price", "user", "item"), r, strict=True)) for r in rows]
    )[:, 0]


@pytest.mark.parametrize("is_binary", [True, False])
def test_tritonclient_gets_the_scores_of_predict(host, is_binary):
    model, rows = train_varied(host), varied_rows(700, 1)
    server = Server(host, model, "--name=clicks")
    client = triton.InferenceServerClient(f"127.0.0.1:{server.port}")
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("clicks")
    assert not client.is_model_ready("other")
    assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    metadata = client.get_model_metadata("clicks")
    inputs = []
    for each in metadata["inputs"]:
        name, datatype = (
            each["name"],
            "BYTES" if each["name"] == "price" else each["datatype"],
        )
        values = np.array([row[name] for row in rows], object)
        if datatype == "FP64":
            values = np.array([text.split() for text in values], np.float64)
        inputs.append(triton.InferInput(name, list(values.shape), datatype))
        inputs[-1].set_data_from_numpy(values, binary_data=is_binary)
    outputs = None if is_binary else [triton.InferRequestedOutput("scores", binary_data=False)]
    result = client.infer("clicks", inputs, metadata["versions"][0], outputs, request_id='a"b')
    np.testing.assert_allclose(result.as_numpy("scores"), predicted(host, model, rows), atol=1e-6)
    assert result.get_response()["id"] == 'a"b'
    assert ("data" in result.get_output("scores")) != is_binary
    with pytest.raises(triton.InferenceServerException, match="missing: 'price'"):
        client.infer("clicks", inputs[1:])
    with pytest.raises(triton.InferenceServerException, match="version '7' is not served"):
        client.infer("clicks", inputs, "7")


def test_a_lone_value_is_for_all_rows_and_a_row_may_be_a_list(host):
    model = host.train(*job_of("din"))["model"]
    inputs = [
        tensor("X", "INT64", [3]),
        tensor("z", "FP64", [0.5, None, float("nan")]),
        tensor("user", "UINT8", [14]),
        tensor("item", "INT32", [7, 8, 99], [3, 1]),
        tensor("city", "BYTES", [" 2 ", "", "2.0"]),
        tensor("seen", "BYTES", [["8", "5"], ["7", ""], ["", ""]], [3, 2]),
        tensor("unread", "FP16", [1]),
    ]
    rows = [
        {"x": 3, "z": z, "user": 14, "item": item, "city": city, "seen": seen}
        for z, item, city, seen in [(0.5, 7, 2, "8 5"), ("", 8, "", "7"), ("", 99, 2, "")]
    ]
    status, reply = Server(host, model).post({"inputs": inputs})
    assert status == 200 and reply["outputs"][0]["shape"] == [3, 1]
    np.testing.assert_allclose(
        reply["outputs"][0]["data"], predicted(host, model, rows)[:, 0], atol=1e-6
    )


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_text_is_read_as_in_a_file_and_a_number_as_in_json(host, spelling):
    model, rows = train_spelled(host, spelling)
    server = Server(host, model)

    def assert_served(rows, **numbers):
        names = [name for name in rows[0] if name not in ("label", *numbers)]
        inputs = [tensor(name, "BYTES", [row[name] for row in rows]) for name in names]
        inputs += [tensor(name, "FP64", [number]) for name, number in numbers.items()]
        status, reply = server.post({"inputs": inputs})
        assert status == 200, reply
        expected = predicted(host, model, rows)[:, 0]
        np.testing.assert_allclose(reply["outputs"][0]["data"], expected, atol=1e-6)

    assert_served(rows)
    if spelling["decimal"] == "comma":
        same = {"size": "1,234", "time": "2024-01-31T08:30"}
        assert_served([row | same for row in rows], size=1.234, time=1706689800.5)
    else:
        assert_served([row | {"code": "7.0"} for row in rows], code=7.0)


def test_a_small_request_cannot_cross_its_way_to_any_number_of_ids(host):
    features = {name: {"separator": "space"} for name in ("user", "item")}
    data = {"sparse": ["both"], "features": features | {"both": {"cross": ["user", "item"]}}}
    server = Server(host, host.train(host.write_job(data=data, model={"preset": "lr"}))["model"])
    inputs = [tensor(name, "BYTES", ["a " * 100]) for name in features]
    status, reply = server.post({"inputs": [*inputs, tensor("price", "INT8", [1] * 60_000)]})
    assert status == 400 and "the first 1,678 rows hold over 16,777,216 ids" in reply["error"]
    assert server.post(request_of(clicks(2)))[0] == 200


@pytest.mark.concurrent
def test_a_bad_request_gets_its_cause_and_harms_no_other(host):
    server = Server(host, host.train(host.write_job())["model"], "--max-request-bytes=500kB")
    price, *others = (good := request_of(clicks(2)))["inputs"]
    connection = server.connect()
    expected = server.post(good, connection=connection)

    def with_price(**changes):
        return {"inputs": [price | changes, *others]}

    for body, saying in [
        ({"inputs": others}, "a feature is missing: 'price'"),
        ({"inputs": [price]}, "features are missing: 'user', 'item'"),
        ({"price": 3}, "the request has no inputs"),
        (good | {"outputs": [{"parameters": {"classification": 1}}]}, "is not supported"),
        ({"inputs": [price, price, *others]}, "'price' is given twice"),
        (with_price(data=["a", "b"]), "'price': its datatype is FP32, but its data holds text"),
        (with_price(datatype="BYTES", data=["1", "b"]), "'price', at index 1: 'b' is not a finite"),
        (with_price(datatype="INT64", data=[1, 1.5]), "holds fractions"),
        (with_price(datatype="float"), "'price': its datatype is 'float'"),
        (with_price(data=[1, float("inf")]), "'price', at index 1"),
        (with_price(data=[1, {}]), "the feature 'price' is not JSON"),
        (with_price(shape=[3]), "'price': its shape is [3], but it has 2 values"),
        (with_price(shape=[-1]), "'price': its shape must be whole numbers"),
        (with_price(shape=[2**40, 0], data=[]), "its rows have no value"),
        (with_price(shape=[3], data=[1, 2, 3]), "'user' has 2 rows, and 'price' has 3"),
        (with_price(shape=[1, 2]), "'price', at index 0: it holds 2 values"),
        (with_price(parameters={"binary_data_size": 8}), "either `data` or"),
        (
            {"inputs": [price, tensor("user", "FP32", [1, 2]), others[1]]},
            "'user': it is a category",
        ),
        (
            {
                "inputs": [tensor(name, "INT8", [1] * 66000) for name in ("price",)]
                + [tensor(n, "INT8", [1]) for n in ("user", "item")]
            },
            "at most 65,536",
        ),
        (
            {
                "inputs": [
                    tensor("price", "INT8", [1] * 9000),
                    tensor("user", "BYTES", ["u" * 9000]),
                    tensor("item", "INT8", [1]),
                ]
            },
            "'user' is too long to stand for all of 9,000 rows",
        ),
        (good | {"outputs": [{"name": "y"}]}, "there is no output 'y'"),
        ("", "the request is not JSON"),
        (json.dumps(good)[:-9], "is not JSON"),
        (json.dumps(good) + "{}", "is not JSON"),
    ]:
        status, reply = server.post(body, connection=connection)
        assert status == 400 and saying in reply["error"], reply
        assert server.post(good, connection=connection) == expected
    short = json.dumps(
        {
            "inputs": [
                {
                    "name": "user",
                    "datatype": "BYTES",
                    "shape": [1],
                    "parameters": {"binary_data_size": 5},
                }
            ]
        }
    )
    for tail, length, saying in [
        (b"\xff\0\0\0a", len(short), "within a value"),
        (b"a", len(short), "cut short"),
        (b"", 999, "Inference-Header"),
    ]:
        status, reply = server.post(
            short.encode() + tail, **{"Inference-Header-Content-Length": length}
        )
        assert status == 400 and saying in reply["error"]
    for body in b" " * 500_001, iter([b" " * 100_001] * 5):
        status, reply = server.post(body)
        assert status == 413 and "500000 bytes" in reply["error"]
    assert [get(server.port, path)[0] for path in (INFER, "/v1", "/v2/models/m/x")] == [
        405,
        404,
        404,
    ]


@pytest.mark.concurrent
def test_requests_may_be_pipelined_or_ask_before_their_body(host):
    server = Server(host, host.train(host.write_job())["model"])
    body = json.dumps(request_of(clicks(1))).encode()
    head = f"POST {INFER} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n".encode()
    with socket.create_connection(("127.0.0.1", server.port), 60) as link:
        link.sendall(head + b"Expect: 100-continue\r\n\r\n")
        assert link.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        link.sendall(body + head + b"\r\n" + body + head + b"Connection: close\r\n\r\n" + body)
        assert link.makefile("rb").read().count(b"200 OK") == 3
    idle = [socket.create_connection(("127.0.0.1", server.port), 60) for _ in range(40)]
    chunked = head.partition(b"Content-Length")[0] + b"Transfer-Encoding: chunked\r\n"
    for link in idle:
        link.sendall(chunked + b"Expect: 100-continue\r\n\r\n")
        assert link.recv(100).startswith(b"HTTP/1.1 100")
    status, reply = server.post(request_of(clicks(1)) | {"id": 'a"\x85\u202e'})
    assert (status, reply["id"]) == (200, 'a"\x85\u202e')


def flood(server, bodies):
    """Sends all before it reads any answer."""
    connections = [server.connect() for _ in bodies]
    for connection, body in zip(connections, bodies, strict=True):
        connection.request("POST", INFER, body)
    replies = [connection.getresponse() for connection in connections]
    return [(reply.status, json.loads(reply.read())) for reply in replies]


@pytest.mark.unsanitized
def test_waiting_requests_share_a_batch_and_too_many_get_503(host):
    job = host.write_job(model={"hidden": [1024] * 3}, trainer={"epochs": 1, "batch_size": 512})
    model, rows = host.train(job)["model"], clicks(40)
    server = Server(host, model, "--threads=1", "--max-queue=20")
    # Much work in few bytes, so that the others cannot overtake it.
    slow = request_of(clicks(1))
    slow["inputs"][0] = tensor("price", "INT8", [1] * 10_000)
    bodies = [json.dumps(each) for each in [slow, *(request_of([row]) for row in rows)]]
    replies = flood(server, bodies)[1:]
    statuses = [status for status, _ in replies]
    assert set(statuses) == {200, 503} and 19 <= statuses.count(200) <= 25
    for (status, reply), score in zip(replies, scores_of(host, model, rows), strict=True):
        assert (
            "overloaded" in reply["error"]
            if status == 503
            else reply["outputs"][0]["data"] == [pytest.approx(score, abs=1e-6)]
        )
    until(lambda: server.metric("rows_total") == 10_000 + statuses.count(200), "the metrics")
    assert server.metric("batches_total") <= 20 + 6
    assert server.metric('requests_total{status="503"}') == statuses.count(503)


@pytest.mark.unsanitized
def test_a_request_behind_a_slow_one_gets_503_before_that_ends(host):
    layers = [{"type": "dense", "input": "dense_input", "units": 2048}]
    layers += [{"type": "dense", "units": 2048, "activation": "relu"}] * 5 + [{"type": "dense"}]
    host.write_rows("few.csv", clicks(8))
    job = host.write_job(
        data={"train": "few.csv", "eval": "few.csv", "sparse": []},
        model={"layers": layers},
        trainer={"epochs": 1, "lanes": 1},
    )
    server = Server(host, host.train(job)["model"], "--threads=1")
    slow = server.connect()
    slow.request("POST", INFER, json.dumps({"inputs": [tensor("price", "INT8", [1] * 65_536)]}))
    # The first ones may overtake it.
    until(lambda: server.post(request_of(clicks(1)))[0] == 503, "the refusal", 60)
    assert not select.select([slow.sock], [], [], 0)[0]


@pytest.mark.concurrent
def test_bodies_that_never_end_take_only_so_much_memory(host):
    server = Server(host, host.train(host.write_job())["model"], "--max-request-bytes=1MiB")
    head = f"POST {INFER} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {2**20}\r\n\r\n".encode()
    links = [socket.create_connection(("127.0.0.1", server.port), 60) for _ in range(65)]
    for link in links:
        with contextlib.suppress(ConnectionError):
            link.sendall(head + b" " * (2**20 - 1))
    (refused,) = select.select(links, [], [], 60)[0]
    assert refused.recv(100).startswith(b"HTTP/1.1 503")
    for link in links:
        link.close()
    until(lambda: server.post(request_of(clicks(9)))[0] == 200, "room")


def publish_days(host, count):
    """The run's folder of them, and one with only the first."""
    job = write_daily_job(
        host, range(count), tables={"user": {"max_age": 2}}, publish={"base_every": 99}
    )
    published = host.train(job)["model"].parent / "published"
    shutil.copytree(published / day(0), host.folder / "shelf" / day(0))
    return published, host.folder / "shelf"


def deliver(published, shelf, number):
    shutil.copytree(published / day(number), shelf / "arriving").rename(shelf / day(number))


@pytest.mark.concurrent
def test_twenty_deltas_arrive_under_load_with_no_failed_or_mixed_answer(host):
    published, shelf = publish_days(host, 21)
    server = Server(host, shelf)
    rows = [[0, 5, f"u{user}", "i3-0"] for user in range(0, 250, 5)]
    expected = {day(n): scores_of(host, published / day(n), rows) for n in range(21)}
    script = host.write(
        "post.lua", f'wrk.method = "POST"\nwrk.body = [[{json.dumps(request_of(rows))}]]'
    )
    url = f"http://127.0.0.1:{server.port}{INFER}"
    load = host.start(
        shutil.which("wrk") or pytest.skip("there is no wrk"),
        "-t1",
        "-c4",
        "-d600",
        "--timeout=60",
        "-s",
        script,
        url,
        within=["nice"],
    )

    def is_served(number):
        is_named = server.version() == day(number)
        path = INFER.replace("infer", f"versions/{day(number)}/infer") if is_named else INFER
        status, reply = server.post(request_of(rows), path)
        assert status == 200
        np.testing.assert_allclose(
            reply["outputs"][0]["data"], expected[reply["model_version"]], atol=1e-6
        )
        return is_named

    for number in range(1, 21):
        deliver(published, shelf, number)
        until(lambda number=number: is_served(number), "the delta")
    load.popen.send_signal(signal.SIGINT)
    report = load.ends().out
    assert int(re.search(r"(\d+) requests in", report)[1]) > 100
    assert "Non-2xx" not in report and "Socket errors" not in report


@pytest.mark.concurrent
def test_a_damaged_or_early_delta_is_refused_and_the_old_model_goes_on(host):
    published, shelf = publish_days(host, 4)
    server = Server(host, shelf)
    request = request_of(clicks(5))
    before = server.post(request)
    deliver(published, shelf, 2)
    server.process.says(f"{day(2)} is a delta to")
    damaged = shutil.copytree(published / day(1), shelf / "arriving")
    whole = (file := damaged / "tables-0.safetensors").read_bytes()
    file.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    damaged.rename(shelf / day(1))
    server.process.says("does not match its checksum")
    assert server.post(request) == before
    until(lambda: server.metric("behind") == 1, "the metric")
    assert Server(host, shelf).version() == day(0)
    (shelf / day(1) / file.name).write_bytes(whole)
    until(lambda: server.version() == day(2), "the mended chain")
    shutil.rmtree(shelf / day(2))
    until(lambda: server.version() == day(1) and server.metric("behind") == 0, "the rollback")
    shutil.rmtree(shelf)
    server.process.says("holds no model")
    assert server.post(request)[1]["model_version"] == day(1)


def test_it_follows_a_link_and_answers_what_it_has_taken_before_it_ends(host):
    job = host.write_job()
    first, second = host.train(job), host.train(job, "--set=trainer.seed=5")
    (link := host.folder / "current").symlink_to(first["model"])
    server = Server(host, "current")
    assert server.version() == first["model_digest"]
    (host.folder / "next").symlink_to(second["model"])
    (host.folder / "next").rename(link)
    until(lambda: server.version() == second["model_digest"], "the other model")
    connection = server.connect()
    connection.request("POST", INFER, json.dumps(request_of(clicks(30_000))))
    until(lambda: get(server.port, "/healthz")[0] == 200, "health")
    server.process.popen.terminate()
    assert connection.getresponse().status == 200
    server.process.ends(-signal.SIGTERM)


@pytest.mark.concurrent
def test_it_has_the_token_and_tls_of_the_daemons(host):
    model, request = host.train(host.write_job())["model"], request_of(clicks(3000))
    variables = make_certificates(host.folder / "certificates") | {"MS_CLUSTER_TOKEN": "secret"}
    server = Server(host, model, **variables)
    anonymous = tls_context(variables, shows_certificate=False)
    assert server.post(request, connection=server.connect(anonymous))[0] == 401
    assert server.post(request)[0] == 400

    def ask_often(context, **headers):
        connection = server.connect(context)
        return [server.post(request, connection=connection, **headers)[0] for _ in range(3)]

    with ThreadPoolExecutor() as pool:
        one = pool.submit(ask_often, anonymous, Authorization="Bearer secret")
        assert ask_often(tls_context(variables)) == one.result() == [200] * 3
    health = host.start("worker", "health", variables=variables | {"MS_HTTP_PORT": server.port})
    assert health.ends().out.startswith("ok: ")


def test_it_does_not_start_on_bad_input(host, make_spaces):
    model = host.train(host.write_job())["model"]
    host.start("worker", "serve", "nowhere").ends(2, "holds no model")
    host.start("worker", "serve", model, "--max-queue=0").ends(2, "--max-queue")
    host.start("worker", "serve", model, "--name=a/b").ends(2, "--name is 'a/b'")
    within = make_spaces(1)[0].within
    host.start("worker", "serve", model, "--host=0.0.0.0", within=within).ends(2, "--trust-network")
    trusting = host.start(
        "worker", "serve", model, "--host=0.0.0.0", "--trust-network", within=within
    )
    trusting.says("http://0.0.0.0:8000/")
