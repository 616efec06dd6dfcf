"""What is over a limit is refused in bounded memory, however well it compressed."""

import json
import resource

import numpy as np
import pyarrow as pa
import pytest
from harness import sets
from tables import ARROW_FORMATS, previewed, spelled

HUGE = 2**24 + 1
# Between them, they make every kind of run in ORC's two encodings.
RANDOM = np.random.default_rng(0)
LENGTHS = np.concatenate(
    [
        [3] * 5,
        RANDOM.integers(0, 9, 512),
        [2] * 600,
        np.arange(0, 60, 2),
        [7] * 11,
        np.cumsum(RANDOM.integers(1, 4, 40))[::-1],
        [7] * 11,
        np.where(np.arange(1100) % 300 == 1, 3000, 1 + np.arange(1100) % 3),
    ]
)
ORC_FORMS = [
    {"compression": name, "file_version": version, "compression_block_size": 65536}
    for name, version in [
        ("uncompressed", "0.12"),
        ("zlib", "0.12"),
        ("snappy", "0.11"),
        ("lz4", "0.12"),
        ("zstd", "0.11"),
    ]
]


def write_users(host, lengths, form, is_text=False, **options):
    host.needs_arrow()
    ends = pa.array(np.cumsum([0, *lengths]), pa.int32())
    values = np.ones(sum(lengths), np.int8)
    user = pa.ListArray.from_arrays(ends, values)
    if is_text:
        buffers = [None, ends.buffers()[1], pa.py_buffer(values * ord("a"))]
        user = pa.Array.from_buffers(pa.string(), len(lengths), buffers)
    ones = [1] * len(lengths)
    if form == "orc":
        options["stripe_size"] = 2**30
    table = pa.table({"label": ones, "price": ones, "user": user, "item": ones})
    host.write("f", spelled(table, form, **{"compression": "zstd", **options}))


def assert_refused(host, message):
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (600 << 20, 600 << 20))

    arguments = host.write_job(), *sets("data.train=f")
    host.start("worker", "preview", *arguments, preexec_fn=limit).ends(2, message)


@pytest.mark.unsanitized
@pytest.mark.parametrize("form", ["gzip", "zstd", *ARROW_FORMATS])
def test_a_huge_line_or_list(host, form):
    if form in ARROW_FORMATS:
        write_users(host, [20_000_000], form)
    else:
        host.write("f", pa.compress(b"1" * 2**24, form, asbytes=True) * 256)
    assert_refused(host, "than the limit of")


@pytest.mark.parametrize("options", ORC_FORMS, ids=lambda options: options["compression"])
def test_orc_lengths_are_read_ahead(host, options):
    write_users(host, LENGTHS, "orc", **options)
    assert previewed(host, {"train": "f", "sparse": ["user"]})
    write_users(host, [*LENGTHS, HUGE, 1], "orc", **options)
    host.start("worker", "preview", host.write_job(), *sets("data.train=f")).ends(2, "128 MiB")


@pytest.mark.unsanitized
def test_orc_with_many_long_lists_is_read_in_smaller_batches(host):
    write_users(host, [4_000_000] * 20, "orc")
    assert_refused(host, "f: row 1: column 'user': its list is longer than the limit")


@pytest.mark.unsanitized
@pytest.mark.slow
@pytest.mark.parametrize("share", [0, 1], ids=["direct", "dictionary"])
def test_orc_with_a_huge_text(host, share):
    write_users(host, [1, 1, 8 * HUGE], "orc", True, dictionary_key_size_threshold=share)
    assert_refused(host, "128 MiB")


@pytest.mark.slow
def test_orc_with_a_long_text_that_repeats_is_read(host):
    write_users(host, [150_000] * 1000, "orc", True, dictionary_key_size_threshold=1)
    assert len(previewed(host, {"train": "f", "sparse": ["user"]}, rows=1)) == 1


def test_a_list_over_the_limit_is_a_bad_row(host):
    rows = [{"label": 1, "a": list(range(n)), "b": [1, 2]} for n in (3, 4, 6)]
    host.write("f", "".join(json.dumps(row) + "\n" for row in rows))
    data = {"train": "f", "sparse": ["a", "b"], "max_ids": 5}
    assert len(previewed(host, data | {"max_bad_rows": 2})) == 1
    log = host.processes[-1].log
    assert "f:3: column 'a': its list is longer than the limit of 5" in log
    assert "f:2: column 'b': the row's lists hold more than the limit of 5" in log
