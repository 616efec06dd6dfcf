"""The CUDA stand-in prints what an H100 printed, and catches the mistakes that it is there for."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from harness import PATIENCE, ROOT, shared

STAND_IN = ROOT / "test/stand_in"

# The lines of the probes that are not compared, and why.
LEFT_OUT = {
    r"\(loose\) (?!two ranks)": "the stand-in may be stricter there",
    r"allow shared|once allowed": "the product uses no dynamic shared memory",
    r"cudaMallocAsync|cudaFreeAsync": "the product does not allocate in stream order",
    r"(bf16|fp16) sum": "the ranks sum only in fp32",
    r"GemmEx|with COMPUTE_16F|ORDER_ROW": "the product makes column-major cuBLASLt products",
    r"unique|reduce by key|run lengths|scan|captured checksum": "of CUB it uses only the sort",
    r" avg| max:|reduce-scatter|split by parity": "the product only sums, and never splits",
}

# The least number of lines that each probe must have compared.
PROBES = {
    "runtime": 55,
    "streams": 29,
    "capture": 33,
    "matmul": 107,
    "conv": 161,
    "cub": 14,
    "nccl": 103,
}

# The checks in stand_in/checks, and what each says with its mistake planted.
MISTAKES = {
    "stream_wait": "wrong result",
    "overwrite": "wrong result",
    "wait_in_graph": "wrong result",
    "barrier": "wrong result",
    "unset_shared": "wrong result",
    "past_the_end": "outside its allocation",
    "one_past_the_end": "a write went outside an allocation of 4000 bytes",
    "host_pointer": "argument 1 has a pageable host pointer",
    "pinned_reuse": "wrong result",
    "freed_under_graph": "or freed",
    "other_device": "another device's memory",
    "libraries": "bytes of D are not in one allocation",
    "half_types": "wrong result",
    "batches": "the matrices of D overlap",
    "convolution_math": "wrong result",
    "short_workspace": "it needs an aligned workspace",
    "freed_workspace": "memory that has been freed",
    "short_gradient": "bytes of dx are not in one allocation",
    "late_handle": "cudnnCreate during a capture",
    "call_order": "the ranks disagree",
    "communicator_order": "two communicators in different orders",
    "counts": "the ranks disagree",
    "send_and_receive": "the ranks disagree",
    "aborted": "wrong result",
}


@pytest.fixture
def built(request):
    folder = Path(request.config.getoption("--programs")).resolve().parent / "test/stand_in"
    if not (folder / "libflotilla_stand_in.so").exists():
        pytest.skip(f"{folder} has no stand-in, which is built only with the CUDA toolkit")
    return folder


def run(command, **variables):
    ours = ("CUDA_", "NCCL_", "STAND_IN_")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(ours)}
    environment |= {k: str(v) for k, v in variables.items()}
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=PATIENCE
    )


def compared(lines):
    return [line for line in lines if not any(re.search(each, line) for each in LEFT_OUT)]


@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.parametrize("probe", PROBES)
def test_probe_prints_what_the_h100_printed(built, tmp_path, probe):
    recorded = shared("gpu/h100.txt").read_text().splitlines()
    expected = compared(
        line.removeprefix(f"{probe} ") for line in recorded if line.startswith(f"{probe} ")
    )
    assert len(expected) >= PROBES[probe]

    toolkit = (built / "toolkit_folders.txt").read_text().splitlines()
    compiler = run(
        ["g++", "-std=c++20", "-O1", "-x", "c++", shared(f"gpu/probe_{probe}.cu")]
        + [f"-I{STAND_IN / folder}" for folder in ("include", "probe_only/include")]
        + [f"-isystem{folder}" for folder in toolkit]
        + [f"-L{built}", f"-Wl,-rpath,{built}", "-lflotilla_stand_in", "-o", tmp_path / probe]
    )
    assert compiler.returncode == 0, compiler.stderr

    result = run([tmp_path / probe])
    assert result.returncode == 0, result.stderr
    assert compared(result.stdout.splitlines()) == expected


@pytest.mark.concurrent
@pytest.mark.parametrize("check", MISTAKES)
def test_a_mistake_is_caught_and_its_absence_is_not(built, check):
    right = run([built / "stand_in_checks", check], STAND_IN_GPUS=3)
    assert right.returncode == 0, right.stderr
    wrong = run([built / "stand_in_checks", check, "planted"], STAND_IN_GPUS=3)
    assert wrong.returncode != 0 and MISTAKES[check] in wrong.stderr, wrong.stderr


@pytest.mark.parametrize(
    ("variable", "status"),
    [("STAND_IN_GPUS", 100), ("STAND_IN_DRIVER", 35), ("STAND_IN_MEMORY_MB", 2)],
)
def test_the_machine_can_lack_a_card_a_driver_or_memory(built, variable, status):
    result = run([built / "stand_in_checks", "barrier"], **{variable: 0})
    assert result.stderr.endswith(f" gave {status}\n")


def test_counts_outlive_the_process(built, tmp_path):
    run([built / "stand_in_checks", "wait_in_graph"], STAND_IN_COUNTS=tmp_path)
    (path,) = tmp_path.glob("*.json")
    assert json.loads(path.read_text()) == {
        "device_allocations": 3,
        "pinned_allocations": 0,
        "kernel_launches": 0,
        "graph_launches": 10,
        "nccl_calls": 0,
        "captured_nccl_calls": 0,
    }
