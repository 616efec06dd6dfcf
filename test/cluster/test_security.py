"""The token and mutual TLS on every port, and what strangers can and cannot do."""

import shutil
import signal
import socket
import ssl
import subprocess
from contextlib import ExitStack

import pytest
from credentials import get, http_port, make_certificates, make_expired, tls_context
from endless import Endless
from harness import ENDLESS, ROOT, sets

TOKEN = "correct-horse-battery"


@pytest.fixture
def tls(host):
    variables = make_certificates(host.folder / "pki")
    host.variables |= variables
    return variables


def ports_of(run):
    return [host_port(node["address"]) for node in run.advance()["nodes"] if node["address"]] + [
        ("127.0.0.1", run.host.variables["MS_SCHED_PORT"])
    ]


def host_port(address):
    return address.split(":")[0], int(address.split(":")[1])


def shown_certificate(address, context):
    with context.wrap_socket(
        socket.create_connection(address, 60), server_hostname="localhost"
    ) as line:
        assert line.version() == "TLSv1.3"
        return line.getpeercert()["serialNumber"]


@pytest.mark.parametrize(
    ("mode", "servers"), [pytest.param("ps", 2, marks=pytest.mark.concurrent), ("collective", 0)]
)
def test_tls_changes_no_bit(host, tls, mode, servers):
    job = host.write_job(
        strategy={"mode": mode},
        model={"hidden": [400, 300]},
        trainer={"epochs": 1, "batch_size": 64},
    )
    assert (
        host.train(job, workers=2, servers=servers)["model_digest"]
        == host.train(job)["model_digest"]
    )


def test_both_sides_name_a_refusal_and_the_job_runs_on(host, tls):
    host.variables["MS_CLUSTER_TOKEN"] = TOKEN
    run = Endless(host, workers=1, servers=1)
    foreign = make_certificates(host.folder / "other")
    for changes, its_words, schedulers_words in [
        ({"MS_CLUSTER_TOKEN": "wrong"}, "another token", "another token"),
        (
            make_expired(host.folder / "pki"),
            "certificate, as it has expired",
            "certificate has expired",
        ),
        (
            foreign | {"MS_TLS_CA_FILE": tls["MS_TLS_CA_FILE"]},
            "from another authority",
            "unable to get local issuer",
        ),
        (foreign, "has a certificate that is refused", "from another authority"),
        (dict.fromkeys(tls), "uses TLS, and this process does not", "does not use TLS, and this"),
    ]:
        assert its_words in host.daemon("worker", **changes).ends(2).log.splitlines()[-1]
        run["scheduler"].says(schedulers_words)
    assert run.advance()["recoveries"] == 0


def test_a_tls_caller_and_a_plain_port_both_say_so(host):
    scheduler = host.daemon("ms-sched", host.write_job())
    host.daemon("pserver", **make_certificates(host.folder / "pki")).ends(2, "it does not use TLS")
    scheduler.says("it uses TLS, and this process does not")


def test_every_port_wants_a_certificate_and_tls_1_3(host, tls):
    run = Endless(host, workers=1, servers=1)
    old = tls_context(tls)
    old.maximum_version = ssl.TLSVersion.TLSv1_2
    for address in ports_of(run):
        assert shown_certificate(address, tls_context(tls))
        with pytest.raises(ssl.SSLError, match="PROTOCOL_VERSION"):
            shown_certificate(address, old)
        line = tls_context(tls, False).wrap_socket(
            socket.create_connection(address, 60), server_hostname="localhost"
        )
        with line, pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"):
            line.recv(1)
    run["pserver-0"].says("it has no certificate")


def test_http_wants_the_password_or_a_certificate(host, tls):
    host.variables |= {"MS_CLUSTER_TOKEN": TOKEN, "MS_HTTP_PORT": 0}
    password = host.start("ms-sched", "password", variables=host.variables).ends().out.strip()
    anonymous = tls_context(tls, False)
    for daemon in (host.daemon("ms-sched", host.write_job()), host.daemon("pserver")):
        port = http_port(daemon)
        for path in ("/", "/metrics", "/healthz"):
            assert get(port, path, None, anonymous)[0] == 401
            assert get(port, path, "wrong", anonymous)[0] == 401
            assert get(port, path, password, anonymous)[0] == 200
            assert get(port, path, None, tls_context(tls))[0] == 200
        assert get(port, "/", password) == (400, "a caller must use https on this port\n")
        daemon.says("wrong HTTP password").says("must use https")
        host.start("worker", "health", variables=host.variables | {"MS_HTTP_PORT": port}).ends()
    host.daemon("worker", MS_CLUSTER_TOKEN=password).ends(2, "another token")
    port = http_port(host.daemon("worker", MS_CLUSTER_TOKEN=None, MS_SCHED_PORT=1))
    with pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"):
        get(port, "/healthz", None, anonymous)


def test_http_with_no_protection_stays_on_loopback_and_answers_no_other_site(host):
    host.daemon("pserver", MS_HTTP_PORT=0, MS_HTTP_HOST="0.0.0.0").ends(2, "refusing to listen")
    port = http_port(host.daemon("pserver", MS_HTTP_PORT=0))
    assert [get(port, "/healthz", Host=name)[0] for name in ("localhost:1", "site.example")] == [
        200,
        403,
    ]
    assert get(port, "/healthz", method="DELETE")[0] == 405


@pytest.mark.concurrent
def test_sighup_takes_new_certificates_but_not_bad_ones(host, tls):
    run = Endless(host, workers=1, servers=1)
    addresses, context = ports_of(run), tls_context(tls)

    def serials_after_hangup(words):
        for daemon in run.daemons.values():
            daemon.popen.send_signal(signal.SIGHUP)
            daemon.says(words)
        return {shown_certificate(address, context) for address in addresses}

    first = {shown_certificate(address, context) for address in addresses}
    for kind, file in make_expired(host.folder / "pki").items():
        if kind != "MS_TLS_CA_FILE":
            shutil.copy(file, tls[kind])
    assert serials_after_hangup("has expired; the earlier certificates stay") == first
    make_certificates(host.folder / "pki")
    assert len(serials_after_hangup("loaded the certificates again") | first) == 2
    assert run.advance()["recoveries"] == 0


def test_wrong_files_are_named_with_their_variable(host, tls):
    other = make_certificates(host.folder / "pki", "other")
    locked = host.folder / "locked.key"
    subprocess.run(
        [
            "openssl",
            "pkey",
            "-in",
            tls["MS_TLS_KEY_FILE"],
            "-aes128",
            "-passout",
            "pass:word",
            "-out",
            locked,
        ],
        check=True,
    )
    for changes, words in [
        ({"MS_TLS_KEY_FILE": None}, "MS_TLS_KEY_FILE is not set"),
        ({"MS_TLS_CA_FILE": None}, "MS_TLS_CA_FILE is not set"),
        ({"MS_TLS_CERT_FILE": "/no/file"}, "MS_TLS_CERT_FILE: cannot read /no/file"),
        ({"MS_TLS_CA_FILE": tls["MS_TLS_KEY_FILE"]}, "does not hold a certificate"),
        ({"MS_TLS_KEY_FILE": other["MS_TLS_KEY_FILE"]}, "that certificate's key"),
        ({"MS_TLS_KEY_FILE": locked}, "with no passphrase"),
    ]:
        host.daemon("pserver", **changes).ends(2, words)


def test_a_token_that_is_no_secret_gets_a_warning(host, tls):
    public = tls["MS_TLS_CA_FILE"]
    host.daemon("pserver", MS_CLUSTER_TOKEN=public).says("the token is the path of a file")
    host.daemon("pserver", MS_CLUSTER_TOKEN_FILE=public).says("the token is a certificate")


def test_a_flood_of_idle_connections_pushes_out_only_its_own(host, tls):
    scheduler = host.daemon("ms-sched", host.write_job(), MS_HTTP_PORT=0)
    for port in (http_port(scheduler), host.variables["MS_SCHED_PORT"]):
        with ExitStack() as stack:
            slow = stack.enter_context(socket.create_connection(("127.0.0.1", port), 60))
            flood = [
                stack.enter_context(
                    socket.create_connection(("127.0.0.1", port), 60, ("127.0.0.2", 0))
                )
                for _ in range(300)
            ]
            assert flood[0].recv(1) == b""
            tls_context(tls).wrap_socket(slow, server_hostname="localhost").close()
            assert host.status()["state"] == "joining"
    assert scheduler.log.count("dropped a connection") < 20


def test_no_secret_reaches_a_log_a_page_or_the_output(host, tls):
    host.variables |= {"MS_CLUSTER_TOKEN": TOKEN, "MS_HTTP_PORT": 0}
    key = tls["MS_TLS_KEY_FILE"].read_text()
    daemons = host.cluster(
        host.write_job(), *ENDLESS, *sets("cluster.join_timeout=99"), workers=1, servers=1
    )
    host.await_training()
    port = http_port(daemons["scheduler"])
    texts = [get(port, path, TOKEN, tls_context(tls))[1] for path in ("/", "/metrics", "/targets")]
    for mistake in (
        {"MS_CLUSTER_TOKEN": None, "MS_CLUSTER_TOKEN_FILE": TOKEN},
        {"MS_TLS_KEY_FILE": key},
        {"MS_ETCD_ENDPOINTS": f"http://root:{TOKEN}@127.0.0.1:1"},
    ):
        host.daemon("worker", **mistake).ends(2, list(mistake)[-1])
    daemons["scheduler"].popen.terminate()
    daemons["scheduler"].ends(-signal.SIGTERM)
    for folder in ("out", "processes"):
        texts += [
            file.read_text("latin-1")
            for file in (host.folder / folder).rglob("*")
            if file.is_file()
        ]
    assert not [text for text in texts if TOKEN in text or key.splitlines()[1] in text]


def test_the_script_for_compose_makes_the_daemons_password(host):
    subprocess.run(
        [ROOT / "deploy/make-secrets", host.folder / "secrets"], check=True, capture_output=True
    )
    printed = host.start(
        "ms-sched", "password", variables={"MS_CLUSTER_TOKEN_FILE": "secrets/token"}
    )
    assert printed.ends().out == (host.folder / "secrets/password").read_text()
