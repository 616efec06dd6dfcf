"""`worker serve` under wrk, beside ONNX Runtime on the same model."""

import json
import re
import struct
import subprocess
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from commands import JOB, PROGRAMS, CannotRun, generated_log, output_of, peer
from table import Table

CANDIDATES, REQUESTS, SECONDS = 100, 200, 5
# Each file is the length of its JSON, a line's end, and a body.
SCRIPT = """
local all, turn = {}, 0
function init(words)
  for number = 1, tonumber(words[2]) do
    local file = io.open(words[1] .. number, "rb")
    local headers = {["Inference-Header-Content-Length"] = file:read("*l")}
    all[number] = wrk.format("POST", nil, headers, file:read("*a"))
    file:close()
  end
end
function request() turn = turn % #all + 1; return all[turn] end
function done(summary, latency)
  local faults = summary.errors
  print(string.format('{"rate": %f, "p99_ms": %f, "failed": %d}',
    summary.requests / summary.duration * 1e6, latency:percentile(99) / 1000,
    faults.connect + faults.read + faults.write + faults.status + faults.timeout))
end
"""


def request_of(lines: list[str]) -> tuple[bytes, bytes]:
    """The JSON and the binary tensors, as tritonclient sends them."""
    inputs, tensors = [], b""
    for number, cells in enumerate(
        list(zip(*(line.split("\t") for line in lines), strict=True))[1:]
    ):
        if number < 13:
            name, datatype = f"I{number + 1}", "FP32"
            data = struct.pack(f"<{len(cells)}f", *(float(cell or "nan") for cell in cells))
        else:
            name, datatype = f"C{number - 12}", "BYTES"
            data = b"".join(struct.pack("<I", len(cell)) + cell.encode() for cell in cells)
        size = {"binary_data_size": len(data)}
        inputs.append(
            {"name": name, "datatype": datatype, "shape": [len(cells)], "parameters": size}
        )
        tensors += data
    return json.dumps({"inputs": inputs}).encode(), tensors


@contextmanager
def server(model: Path, threads: int) -> Iterator[str]:
    command = [str(PROGRAMS / "worker"), "serve", str(model), "--port=0", f"--threads={threads}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            addresses = (re.search(r"http://\S+/", line) for line in process.stderr or [])
            if not (found := next(filter(None, addresses), None)):
                raise CannotRun("the server did not start")
            yield f"{found[0]}v2/models/model/infer"
        finally:
            process.kill()


def scores_from(url: str, lines: list[str]) -> list[float]:
    head, tensors = request_of(lines)
    headers = {"Inference-Header-Content-Length": str(len(head))}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, head + tensors, headers), timeout=60) as reply:
        return list(json.load(reply)["outputs"][0]["data"])


def measure(table: Table, folder: Path, rounds: int) -> None:
    run, worker = folder / "served", PROGRAMS / "worker"
    output_of(worker, JOB, f"--set=data.train={generated_log(folder, 200_000)}", "--output", run)
    output_of(worker, "export", run, run / "export")
    log = generated_log(folder, CANDIDATES * REQUESTS, seed=2)
    lines = log.read_text().splitlines()
    for number in range(REQUESTS):
        head, tensors = request_of(lines[number * CANDIDATES :][:CANDIDATES])
        (folder / f"request-{number + 1}").write_bytes(b"%d\n%s%s" % (len(head), head, tensors))
    (folder / "wrk.lua").write_text(SCRIPT)

    for threads, callers, group in (1, 1, "One thread and one caller"), (2, 4, "Two threads"):
        ours = table.row(group, f"Flotilla over HTTP, with {callers} at once", "requests/s")
        our_tail = table.row(group, "Its p99", "ms")
        theirs = table.row(group, "ONNX Runtime {version}, called in its process", "requests/s")
        their_tail = table.row(group, "Its p99", "ms")
        for _ in range(rounds):
            with ours.measuring(), server(run, threads) as url:
                scores = scores_from(url, lines[:CANDIDATES])
                load = "wrk", "-t1", f"-c{callers}", f"-d{SECONDS}", "-s", folder / "wrk.lua", url
                found = json.loads(
                    output_of(*load, "--", folder / "request-", REQUESTS).splitlines()[-1]
                )
                if found["failed"]:
                    raise CannotRun(f"{found['failed']} requests failed")
                ours.values.append(found["rate"])
                our_tail.values.append(found["p99_ms"])
            with theirs.measuring():
                model = run / "export/model.onnx"
                found = peer("torch", "onnx_scores.py", model, log, CANDIDATES, threads, SECONDS)
                pairs = zip(scores if ours.values else [], found["scores"], strict=False)
                if any(abs(one - other) > 1e-5 for one, other in pairs):
                    raise CannotRun("its scores are not the server's")
                theirs.version = found["version"]
                theirs.values.append(found["rate"])
                their_tail.values.append(found["p99_ms"])
        ours.beside(theirs, "ONNX Runtime")
