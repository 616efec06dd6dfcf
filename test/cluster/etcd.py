"""A real etcd of one member, on loopback."""

import subprocess

from credentials import get, tls_context
from harness import free_port, unpacked, until


class Etcd:
    def __init__(self, folder, tls=None):
        self.port, self.context = free_port(), tls and tls_context(tls)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.port}"
        peer = f"http://127.0.0.1:{free_port()}"
        options = {
            "data-dir": folder / "etcd",
            "listen-client-urls": self.url,
            "advertise-client-urls": self.url,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
        }
        if tls:
            options |= {"client-cert-auth": "true", "trusted-ca-file": tls["MS_TLS_CA_FILE"]}
            options |= {"cert-file": tls["MS_TLS_CERT_FILE"], "key-file": tls["MS_TLS_KEY_FILE"]}
        self.command = [unpacked("usr/bin/etcd"), *(f"--{k}={v}" for k, v in options.items())]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self.popen = subprocess.Popen(self.command, stderr=subprocess.DEVNULL)
        until(self.is_healthy, "etcd")

    def is_healthy(self):
        assert self.popen.poll() is None
        try:
            return get(self.port, "/health", context=self.context)[0] == 200
        except OSError:
            return False

    def kill(self):
        self.popen.kill()
        self.popen.wait()
