"""Each mistake, planted in the product's own source, makes a test on the stand-in fail."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import PATIENCE, ROOT

PLUGIN, WORKER = "test/libstand_in_plugin.so", "bin/worker"
KERNELS = None  # The unit tests, and not one of the cluster's.

# The source, what is replaced by what, the test that must fail, and the words that show why.
FAULTS = {
    "a missing stream wait": (
        "train/crew.cc",
        ("device_.follow(round.ready);", ""),
        ("alone", "FAILED"),
    ),
    "a missing barrier": (
        "backend/cuda/layers.cu",
        ("__syncthreads();  // The row's parts are all there.", ""),
        (KERNELS, "is not"),
    ),
    "a write past the end": (
        "backend/cuda/sort.cu",
        (
            "count, 1, [=] __device__(size_t position,",
            "count + 1, 1, [=] __device__(size_t position,",
        ),
        (KERNELS, "outside"),
    ),
    "a host pointer in a kernel": (
        "backend/cuda/lookup.cu",
        ("device.constant<uint32_t>(words);", "((void)device, (new std::vector(words))->data());"),
        (KERNELS, "host pointer"),
    ),
    "a pinned buffer reused early": (
        "train/task.cc",
        ("item_count()).bytes);", "item_count()).bytes); batch_->packed.data()[3] = {};"),
        ("alone", "Not equal"),
    ),
    "collectives in different orders": (
        "collective/reducer.cc",
        ("buckets_[job - 1];", "buckets_[rank_ == 1 ? buckets_.size() - job : job - 1];"),
        ("collective", "FAILED"),
    ),
}


def build_with(build, target, source, changed):
    """Links `target` again beside `changed`, which stands in for `source`."""
    lines = subprocess.check_output(["ninja", "-t", "commands", target], cwd=build, text=True)
    *compiles, link = lines.splitlines()
    for words in map(shlex.split, compiles):
        if words[-1] == str(source):
            break
        if words[-1].endswith(".cxx") and str(source) in (group := Path(words[-1]).read_text()):
            group = group.replace(str(source), str(changed))
            (changed := changed.with_suffix(".cxx")).write_text(group)
            break
    old_object, new_object = words[words.index("-o") + 1], f"{changed}.o"
    words = words[: words.index("-MD")] + ["-x", "c++", "-c", changed, "-o", new_object]
    subprocess.run(words, cwd=build, check=True)

    words = [word for word in shlex.split(link) if word not in (":", "&&", old_object)]
    words[words.index("-o") + 1] = changed.parent / target
    subprocess.run([words[0], new_object, *words[1:]], cwd=build, check=True)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_fails_a_test(host, fault):
    host.use_stand_in()
    name, (old, new), (test, words) = FAULTS[fault]
    build, source = host.programs.parent, ROOT / "libcore" / name
    shutil.copytree(host.programs, host.folder / "bin")
    (host.folder / "test").mkdir()
    shutil.copy(build / PLUGIN, host.folder / PLUGIN)
    if test is KERNELS:
        command = [build / "test/unit_tests", "[gpu]"]
    else:
        case = f"{ROOT}/test/cluster/test_gpu.py::test_gpus_give_the_model_of_the_cpu[{test}]"
        command = [sys.executable, "-m", "pytest", case, f"--programs={host.folder}/bin"]
        command.append(f"--basetemp={host.folder}/inner")

    def run():
        environment = os.environ | {"FLOTILLA_CUDA_PLUGIN": str(host.folder / PLUGIN)}
        return subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=PATIENCE
        )

    assert run().returncode == 0
    assert source.read_text().count(old) == 1
    changed = host.folder / source.name
    changed.write_text(source.read_text().replace(old, new))
    build_with(build, PLUGIN if "cuda" in name else WORKER, source, changed)
    result = run()
    assert result.returncode != 0
    assert words in result.stdout + result.stderr
