"""The Python package in one process: its calls, its errors, the context, and scoring frames."""

import json
import subprocess

import numpy as np
import pytest
from cases import CASES, job_of, rows_of
from harness import ROOT, free_port
from kinds import predicted, train_varied, varied_rows, write_dicts
from weights import read_model

PRELUDE = "import os, shutil, numpy as np, flotilla\nfrom pytest import raises, warns\nif True:"


def run(host, source, *arguments, **variables):
    return host.start(*host.python(PRELUDE + source), *arguments, variables=variables).ends()


def test_alone_it_follows_the_formulas_and_prints_nothing(host):
    process = run(
        host,
        """
        sgd = {"type": "sgd", "learning_rate": 0.5}
        with flotilla.Client(settings={"optimizer": sgd}) as client:
            table = client.table("t", 3, {"type": "adagrad", "learning_rate": 0.1})
            weight = client.dense("w", values=np.arange(40_000.0).reshape(200, 200))
            bias = client.dense("b", 2, initializer={"type": "constant", "scale": 7})
            assert (client.rank, client.workers, client.step) == (0, 1, 0)
            ids = np.array([[5, -1], [5, 2**40]])
            assert not table.pull(ids, create=False).any()
            first = table.pull(ids)
            assert first.shape == (2, 2, 3) and (first[0, 0] == first[1, 0]).all() and first.all()
            assert (table.pull(np.array([2**64 - 1], np.uint64)) == first[0, 1]).all()
            client.push({table: (ids, np.ones((2, 2, 3))), weight: np.ones((200, 200))})
            client.push([(table, ([5], [[1.0, 1, 1]])), (bias, [1.0, 2]), (bias, [1.0, 2])])
            assert client.step == 2
            now = client.pull({table: ids, weight: None, bias: None})
            assert np.allclose(first[0, 0] - now[table][0, 0], 0.1 + 0.1 / 5**0.5, atol=1e-5)
            assert np.allclose(first[0, 1] - now[table][0, 1], 0.1, atol=1e-5)
            assert (now[weight].ravel() == np.arange(40_000) - 0.5).all()
            assert now[bias].tolist() == [6, 5] and table.pull([]).shape == (0, 3)
        """,
        TMPDIR=host.folder,
    )
    assert process.out == process.log == "" and not list(host.folder.glob("flotilla-*"))


@pytest.mark.unsanitized
def test_the_library_keeps_the_symbols_that_programs_are_linked_to(host):
    library = host.programs.parent / "lib/libflotilla.so.0"
    listing = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    released = (ROOT / "test/golden/client_symbols-0.txt").read_text().split()
    assert released and not set(released) - set(listing.split())


def test_a_prefetch_serves_one_pull_and_lacks_at_most_one_step(host):
    run(
        host,
        """
        client = flotilla.Client(settings={"optimizer": {"type": "sgd", "learning_rate": 1}})
        zeros = {"type": "constant", "scale": 0}
        table, other = client.table("t", 1, None, zeros), client.table("u", 1, None, zeros)
        dense = client.dense("d", 1)
        wanted = {other: [7], table: [2, 1], dense: None}

        def step():
            both = [2, 1], [[-2.0], [-1]]
            client.push({other: ([7], [[-7.0]]), table: both, dense: [-1.0]})

        def lags(wanted=wanted, **keys):
            got = client.pull(wanted, **{"prefetched": True} | keys)
            steps = [got[key].ravel() / (wanted[key] or 1) for key in wanted]
            return (client.step - np.concatenate(steps)).tolist()

        def after(*actions):
            client.prefetch(wanted)
            for action in actions:
                action()

        after(step)
        assert lags(prefetched=False) == [0] * 4 and lags() == [1] * 4 and lags() == [0] * 4
        after(step)
        assert lags({table: [1, 2], dense: None}) == [0, 0, 1]
        assert lags(create=False) == [0] * 4 and lags() == [1, 1, 1, 0]
        for action in step, client.barrier, lambda: client.prefetch({}):
            after(step, action)
            assert lags() == [0] * 4
        client.prefetch([(table, [1]), (table, [2])])
        step()
        assert lags({table: [2]}) == lags({table: [1]}) == [1]

        client.save("saved")
        saved = dense.pull()
        step()
        after(lambda: client.load("saved"))
        assert client.pull(wanted, prefetched=True)[dense] == saved
        """,
    )


def test_bad_input_raises_and_harms_nothing(host):
    run(
        host,
        """
        with raises(ValueError, match="does not apply where a program owns"):
            flotilla.Client(settings={"data.train": "x.csv"})
        client = flotilla.Client()
        with raises(flotilla.InputError, match="nothing is declared"):
            client.barrier()
        table, dense = client.table("t", 2), client.dense("d", (2, 3))
        for kind, saying, call in [
            (ValueError, "declared twice", lambda: client.table("t", 2)),
            (ValueError, "will not do", lambda: client.table("a b: {", 2)),
            (ValueError, "1 or more", lambda: client.table("u", 0)),
            (ValueError, "did you mean 'adagrad'", lambda: client.table("u", 2, "adagard")),
            (ValueError, "learning_rate", lambda: client.table("u", 2, {"lr": 1})),
            (TypeError, "shape, or its first", lambda: client.dense("u")),
            (TypeError, "ids of 't' are float64", lambda: table.pull([1.5])),
            (TypeError, "ids of 't'", lambda: table.pull(["a"])),
            (TypeError, "give floats", lambda: table.push([1], [[1, 2]])),
            (ValueError, ".1, 3., and needs .1, 2.", lambda: table.push([1], np.ones((1, 3)))),
            (ValueError, "needs .2, 3.", lambda: dense.push(np.ones((3, 2)))),
            (TypeError, "tuple", lambda: client.push({table: np.ones((1, 2))})),
            (TypeError, "is not a table", lambda: client.pull({"t": [1]})),
            (TypeError, "takes None", lambda: client.prefetch({dense: [1]})),
            (ValueError, "'t' is not finite", lambda: table.push([1], [[np.nan, 0]])),
            (ValueError, "declared too late", lambda: client.table("u", 2)),
            (ValueError, "nothing to load", lambda: client.load("nowhere")),
            (ValueError, "no output folder", client.save),
            (flotilla.Error, "something else", lambda: client.save(".")),
        ]:
            with raises(kind, match=saying):
                call()
        assert client.step == 0
        client.prefetch({table: [3]}, create=False)
        client.prefetch({table: [4]})
        assert table.pull([3, 4], create=False).any(1).tolist() == [False, True]
        if os.fork() == 0:
            with raises(flotilla.Error, match="after fork"):
                table.pull([1])
            raise SystemExit(7)
        assert os.wait()[1] == 7 << 8 and table.pull([1]).any()
        client.close()
        with raises(flotilla.Error, match="closed"):
            table.pull([1])
        """,
    )


def test_load_brings_back_weights_and_state_and_a_run_resumes(host):
    run(
        host,
        """
        def declare(client, optimizer="adam"):
            return client.table("t", 2, optimizer), client.dense("d", 3, "adam")

        def step(table, dense, gradient):
            table.client.push({table: ([1], [[gradient, 1]]), dense: [gradient] * 3})
            return table.pull([1, 2], create=False).tolist(), dense.pull().tolist()

        with raises(KeyError), flotilla.Client(output="out") as client:
            own = declare(client)
            step(*own, 3.0), step(*own, -1.0)
            client.save("saved/state")
            client.save("saved/state/")
            after = step(*own, 0.5)
            own[0].pull([2])
            client.load("saved/state")
            assert client.step == 4 and step(*own, 0.5) == after
            client.save()
            raise KeyError
        with flotilla.Client() as client:
            own = declare(client)
            client.load("saved/state")
            assert client.step == 2 and step(*own, 0.5) == after
        with flotilla.Client() as client:
            declare(client, "sgd")
            with raises(ValueError, match="with adam .* where the job has .* with sgd"):
                client.load("saved/state")
        with open(shutil.copytree("saved/state", "bad") + "/part-0.bin", "r+b") as part:
            data = part.read()
            part.seek(-1, 2)
            part.write(bytes([data[-1] ^ 1]))
        with flotilla.Client() as client:
            table, _ = declare(client)
            with raises(flotilla.Error, match="part-0.bin is damaged"):
                client.load("bad")
            assert client.step == 0 and table.pull([1]).any()
        with raises(ValueError, match="declares .*sgd.* where the job has"):
            with flotilla.Client(output="out") as client:
                declare(client, "sgd")
                client.barrier()
        with flotilla.Client(output="out") as client:
            table, _ = declare(client)
            assert client.step == 5 and table.pull([1, 2], create=False).tolist() == after[0]
        """,
    )
    assert read_model(host.folder / "out/model")[1]["t"].tolist() == [1]
    host.run("ms-sched", "inspect", "out")
    host.start("worker", "predict", "out", "x.csv").ends(2, "no network to score with")
    host.run("worker", "dump-table", "out", "t", "t.npy")
    host.run("worker", "export", "out", "export", "--precision=int8")
    assert (host.folder / "export/dense.safetensors").exists()


def test_the_first_format_of_a_save_still_loads(host):
    source = """
        with flotilla.Client() as client:
            table, dense = client.table("t", 2, "adagrad"), client.dense("d", 3, "adam")
            client.load(os.environ["SAVED"])
            assert client.step == 1
            assert np.allclose(dense.pull(), [0.999, 1.999, 2.999])
            assert np.allclose(table.pull([7], create=False), [[0.499, 0.501]])
        """
    run(host, source, SAVED=ROOT / "test/golden/saved-1")


def test_the_job_has_the_last_word_on_tables_and_rules(host):
    run(
        host,
        """
        settings = {
            "parameters": [{"name": "still", "frozen": True}],
            "tables": {"rare": {"admit_after": 2, "max_age": 1}},
            "trainer.shrink_every": 2,
        }
        with flotilla.Client(settings=settings) as client:
            clipped = client.dense("c", 2, {"type": "sgd", "learning_rate": 1, "clip_norm": 1})
            still, rare = client.dense("still", 1), client.table("rare", 1)
            ones = np.ones((3, 1))
            client.push({clipped: [3.0, 4], still: [1.0], rare: ([1, 1, 2], ones)})
            assert np.allclose(clipped.pull(), [-0.6, -0.8]) and still.pull() == 0
            assert (rare.pull([1, 2], create=False)[:, 0] != 0).tolist() == [True, False]
            for _ in range(5):
                rare.push([3, 3, 3], ones)
            assert (rare.pull([1, 3], create=False)[:, 0] != 0).tolist() == [False, True]
        """,
    )


@pytest.mark.parametrize("variables", [{"MS_ROLE": "MS_PSERVER"}, {"DMLC_ROLE": '"server"'}])
def test_the_variables_count_only_once_the_context_is_enabled(host, variables):
    run(
        host,
        """
        def roles():
            return flotilla.is_role_worker(), flotilla.is_role_pserver(), flotilla.is_role_sched()

        assert flotilla.get_ps_context("enable_ps") is False and roles() == (False,) * 3
        assert flotilla.get_ps_context("worker_num") is None
        with raises(RuntimeError, match="enable_ps=True"):
            flotilla.ps_rank_id()
        with warns(match="stays in its own process"), flotilla.Client() as client:
            assert client.workers == 1
        for call in lambda: flotilla.get_ps_context("x"), lambda: flotilla.set_ps_context(x=1):
            with raises(ValueError, match="'x'"):
                call()
        flotilla.set_ps_context(enable_ps=True)
        assert roles() == (False, True, False) and flotilla.ps_rank_id() == 3
        assert flotilla.get_ps_context("worker_num") == 4
        with raises(ValueError, match="can only be a worker"):
            flotilla.Client()
        os.environ["MS_ROLE"] = "MS_SCHED"
        assert roles() == (False, False, True)
        os.environ["MS_ROLE"] = "ms_worker"
        assert roles() == (True, False, False)
        flotilla.reset_ps_context()
        assert roles() == (False,) * 3
        """,
        MS_NODE_ID=3,
        MS_WORKER_NUM=4,
        **variables,
    )


def test_a_wait_heeds_ctrl_c_frees_the_gil_and_has_a_deadline(host):
    host.variables["MS_SCHED_PORT"] = free_port()
    run(
        host,
        """
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        flotilla.set_ps_context(enable_ps=True)
        client = flotilla.Client(settings={"cluster.join_timeout": 1.5})
        table = client.table("t", 1)
        for wait in lambda: client.rank, lambda: table.pull([1]), client.barrier, client.close:
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            with raises(KeyboardInterrupt):
                wait()
        with raises(flotilla.Error, match="gave up after 1.5 s of waiting for the scheduler"):
            table.pull([1])
        client.abandon()
        """,
        MS_ROLE="MS_WORKER",
        **host.variables,
    )


def test_frames_get_the_scores_of_predict(host):
    model, rows = train_varied(host), varied_rows(9000, 1)
    process = run(
        host,
        """
        import json, sys, pandas as pd, pyarrow as pa
        model = flotilla.load(sys.argv[1])
        texts = pd.read_csv("asked.csv", dtype=str, keep_default_na=False)
        frame = pd.read_csv("asked.csv", dtype={"item": "category", "number": str, "counts": str})
        frame.index = frame.index[::-1]
        frame["time"] = pd.to_datetime(frame["time"])
        frame["price"] = frame["price"].astype("Int64")
        numbers = [int(n) % 2**64 if n == n else None for n in frame["number"]]
        frame["number"] = pd.array(numbers, "UInt64")
        frame["seen"] = [each.split() for each in texts["seen"]]
        frame["pair"] = [np.float32(each.split()) for each in texts["pair"]]
        table = pa.Table.from_pandas(frame)
        arrays = {name.upper(): texts[name].to_numpy() for name in texts}
        arrays["PAIR"] = np.stack(frame["pair"])
        print(json.dumps([model.predict(each).tolist() for each in (texts, frame, table, arrays)]))
        assert model.predict(frame[:0]).shape == (0,)
        assert model.predict(texts.iloc[0].to_dict()) == model.predict(texts[:1])
        with raises(ValueError, match="missing: 'age'"):
            model.predict(frame.drop(columns="age"))
        texts.loc[8200, "price"] = "cheap"
        with raises(ValueError, match="from row 8192, the feature 'price', at index 8"):
            model.predict(texts)
        with raises(TypeError, match="no frame"):
            model.predict([1, 2])
        with raises(ValueError, match="holds no model"):
            flotilla.load("nowhere")
        """,
        model,
        write_dicts(host, "asked.csv", rows),
    )
    expected = predicted(host, model, rows)[:, 0]
    for scores in json.loads(process.out):
        np.testing.assert_allclose(scores, expected, atol=1e-6)


def test_several_scores_are_a_row(host):
    model, rows = host.train(*job_of("deepfm_multiclass"))["model"], rows_of(CASES["deepfm"])
    source = """
        import sys, pyarrow.csv
        np.save("scores", flotilla.load(sys.argv[1]).predict(pyarrow.csv.read_csv(sys.argv[2])))
        """
    run(host, source, model, rows)
    expected = np.loadtxt(host.run("worker", "predict", model, rows).splitlines())
    np.testing.assert_allclose(np.load(host.folder / "scores.npy"), expected, atol=1e-6)
