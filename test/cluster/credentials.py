"""Certificates from the shipped script, and callers that use Python's own TLS."""

import base64
import http.client
import json
import re
import ssl
import subprocess

from harness import ROOT


def make_certificates(folder, name="host"):
    """The variables of a host, whose authority is that of the folder."""
    subprocess.run([ROOT / "deploy/make-certs", folder, name], check=True, capture_output=True)
    files = {"CA": "ca.crt", "CERT": f"{name}.crt", "KEY": f"{name}.key"}
    return {f"MS_TLS_{kind}_FILE": folder / file for kind, file in files.items()}


def make_expired(folder):
    variables = make_certificates(folder, "expired")
    for words in (
        "req -new -key expired.key -subj /CN=expired -out past.csr",
        "x509 -req -in past.csr -CA ca.crt -CAkey ca.key -days -1 -out past.crt",
    ):
        subprocess.run(["openssl", *words.split()], cwd=folder, check=True, capture_output=True)
    return variables | {"MS_TLS_CERT_FILE": folder / "past.crt"}


def tls_context(variables, shows_certificate=True):
    context = ssl.create_default_context(cafile=variables["MS_TLS_CA_FILE"])
    if shows_certificate:
        context.load_cert_chain(variables["MS_TLS_CERT_FILE"], variables["MS_TLS_KEY_FILE"])
    return context


def http_port(daemon):
    return int(re.search(r"watch this daemon at \S+:(\d+)/", daemon.says("watch this").log)[1])


def get(port, path, password=None, context=None, method="GET", **headers):
    """The status and the text."""
    kind = http.client.HTTPSConnection if context else http.client.HTTPConnection
    connection = kind("127.0.0.1", port, timeout=60, **({"context": context} if context else {}))
    if password:
        headers["Authorization"] = "Basic " + base64.b64encode(f"me:{password}".encode()).decode()
    try:
        connection.request(method, path, headers=headers)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()
    finally:
        connection.close()


def page_data(page):
    return json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', page, re.S)[1])
