"""A real S3 server on loopback, and a relay in front of it that fails some requests."""

import http.client
import http.server
import json
import subprocess
import threading
from contextlib import contextmanager

from harness import ROOT, free_port, unpacked, until
from pyarrow import fs

KEY, SECRET = "test-key", "test-secret"
# AWS's library would otherwise ask the host's metadata address for what it lacks.
VARIABLES = {
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_EC2_METADATA_DISABLED": "true",
}


@contextmanager
def s3_server(folder):
    """Yields its URL and a client. Anyone may read the bucket `open`."""
    program = unpacked("bin/weed", ROOT / "build/conda")

    owner = {
        "name": "owner",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "List", "Write"],
    }
    guest = {"name": "anonymous", "actions": ["Read:open", "List:open"]}
    (folder / "users.json").write_text(json.dumps({"identities": [owner, guest]}))
    ports = {
        f"{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    command = [
        program,
        "server",
        "-s3",
        f"-dir={folder}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-s3.port.iceberg=0",
    ]
    command += [
        f"-s3.config={folder}/users.json",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=40",
        "-master.telemetry=false",
    ]
    url = f"http://127.0.0.1:{ports['s3.port']}"
    client = fs.S3FileSystem(
        access_key=KEY,
        secret_key=SECRET,
        region="us-east-1",
        endpoint_override=url,
        allow_bucket_creation=True,
        allow_delayed_open=True,
        request_timeout=60,
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
    )

    def is_up():
        assert server.poll() is None, (folder / "log").read_text()
        try:
            client.create_dir("logs")
            put(client, "logs/probe", b"1" * 5000)
        except OSError:
            return False
        return True

    with (folder / "log").open("wb") as log:
        server = subprocess.Popen(
            [*command, *(f"-{name}={port}" for name, port in ports.items())],
            stdout=log,
            stderr=log,
            cwd=folder,
        )
    try:
        until(is_up, "the S3 server", 90)
        yield url, client
    finally:
        server.kill()
        server.wait()


def put(client, path, contents):
    with client.open_output_stream(path, compression=None) as out:
        out.write(contents)


@contextmanager
def flaky_relay(url):
    """Of every seven requests it refuses one and cuts one short. Yields its URL and them all."""
    requests = []

    class Relay(http.server.BaseHTTPRequestHandler):
        def relay(self):
            requests.append(self.path)
            turn = len(requests) % 7
            if turn == 1:
                return self.send_error(503)
            server = http.client.HTTPConnection(url.removeprefix("http://"), timeout=60)
            server.request(self.command, self.path, headers=dict(self.headers))
            reply = server.getresponse()
            body = reply.read()
            self.send_response(reply.status)
            for name, value in reply.getheaders():
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if turn == 4 and reply.status == 206 else body)

        do_GET = do_HEAD = relay  # noqa: N815

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{relay.server_port}", requests
        relay.shutdown()
