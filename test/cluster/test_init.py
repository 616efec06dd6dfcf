"""`worker init` writes jobs that train unedited."""

import random

import pytest
import yaml
from harness import clicks
from tables import click_table, spelled


def drafted(host, *arguments):
    text = host.run("worker", "init", *arguments)
    return text, yaml.safe_load(text)["data"], host.train(host.write("drafts/job.yaml", text))


def test_a_file_in_avazus_shape(host):
    draw = random.Random(1)
    header = [
        "id",
        "click",
        "hour",
        "C1",
        "banner_pos",
        "site_id",
        "device_ip",
        "device_type",
        "C20",
        "C21",
    ]
    rows = [
        [
            2**63 + draw.getrandbits(62),
            label,
            14102100 + n // 200,
            1005,
            price % 3,
            f"{int(item[1:]) * 99991:08x}",
            f"{draw.randrange(900) ** 3:08x}",
            n % 2,
            -1 if n % 3 else 100084,
            user[1:],
        ]
        for n, (label, price, user, item) in enumerate(clicks(4000))
    ]
    text, data, result = drafted(host, host.write_rows("avazu.csv", rows, header))
    assert (data["label"], data["time_format"]) == ("click", "%y%m%d%H")
    assert {"hour_hour", "site_id", "device_ip", "C20", "C21"} <= set(
        data["sparse"]
    ) and "C20" not in data["dense"]
    assert "'id': it differs in every row" in text and "'C1': it has one value" in text
    assert result["eval"]["auc"] > 0.7


def test_criteos_shape(host):
    host.run("worker", "generate", "log", "--rows=3000", "--vocabulary=500")
    _, data, result = drafted(host, "log")
    assert (data["dense"], data["sparse"]) == (
        [f"I{n}" for n in range(1, 14)],
        [f"C{n}" for n in range(1, 27)],
    )
    assert result["examples"] == 3 * 2700


@pytest.mark.parametrize("form", ["zstd", "jsonl", "orc"])
def test_other_formats(host, form):
    if form == "orc":
        host.needs_arrow()
    _, data, result = drafted(host, host.write("f", spelled(click_table(), form)))
    assert (data["label"], data["dense"], data["sparse"][-2:]) == (
        "label",
        ["price"],
        ["user", "item"],
    )
    assert result["eval"]["auc"] > 0.65


def test_a_spreadsheet_with_odd_names(host):
    lines = ["Sales of the year;;;;;", "", ';bought;"a: b # c";"x\ny: z";null;genres']
    lines += [
        f"{n};{'ja' if label else 'nein'};{price},5;{user};{item};a|b{n % 3}"
        for n, (label, price, user, item) in enumerate(clicks(500))
    ]
    lines += ["500;;1;u;i;a"]
    host.write("f.csv", "\r\n".join(lines).encode("utf-16"))
    text, data, result = drafted(host, "f.csv")
    assert (data["label"]["column"], data["dense"], data["sparse"]) == (
        "bought",
        ["a: b # c"],
        ["x\ny: z", "null", "genres"],
    )
    assert data["features"]["genres"]["separator"] == "|" and "no name of its own" in text
    assert result["bad_rows"] == 1
    assert drafted(host, "f.csv", "--label", "A: b # c")[2]["eval"]["rmse"] > 0
    host.start("worker", "init", "f.csv", "--label=bougt").ends(2, "did you mean 'bought'?")
    host.start("worker", "init", host.write("empty", "")).ends(2, "holds no rows")


def test_the_untidy_columns_of_a_report(host):
    draw = random.Random(2)
    lines = ["clicked;price;seen;tags;when;clicked_at;day"]
    for n in range(400):
        clicked = int(draw.random() < 0.3)
        seen = " ".join(f"i{draw.randrange(99)}" for _ in range(4))
        price = "-" if n == 7 else round(draw.random() * 9, 2)
        when = f"{1 + n % 28:02}.01.2024 {n % 24:02}:{n % 60:02}"
        cells = clicked, price, seen, ["a", draw.choice("bc")], when, n % 9 if clicked else ""
        lines.append(";".join(map(str, [*cells, f"2024-01-{1 + n % 9:02}"])))
    file = host.write("report.csv", "\n".join([*lines, "123;;;;;;"]))
    text, data, result = drafted(host, file, "--set", "data.time_format=%d.%m.%Y %H:%M")
    assert data["label"] == {"column": "clicked", "positive": ["1"], "negative": ["0"]}
    assert (data["dense"], data["features"]["price"]) == (["price"], {"missing": ["-"]})
    assert data["sparse"] == ["seen", "tags", "when_hour", "when_weekday", "day_weekday"]
    assert [data["features"][name]["separator"] for name in ("seen", "tags")] == ["space", ","]
    assert "may give that away" in text
    assert result["bad_rows"] == 1


def test_real_values_of_libsvm_are_standardised(host):
    rows = [f"{n % 2} 1:{900 + n % 2 * 50 + n % 7} 2:{n % 5}.5\n" for n in range(2000)]
    _, data, result = drafted(host, host.write("a.svm", "".join(rows)))
    assert data["dense"] == ["1", "2"]
    assert result["eval"]["logloss"] < 0.65


def test_a_label_with_one_class_is_refused(host):
    file = host.write("joined.csv", "clicked,user\n" + "1,a\n,b\n" * 20)
    host.start("worker", "init", file).ends(2, "fill in the other class")
