"""Old Paddle configurations become jobs that do what they did."""

import pytest
import yaml
from slope import assert_ends_at, write_slope


def convert(host, text):
    """The YAML, and what was reported."""
    (host.folder / "old.txt").write_text(text)
    process = host.start("ms-sched", "convert", "old.txt").ends()
    (host.folder / "new.yaml").write_text(process.out)
    assert process.out.count("# Not exact") == process.log.count("not exact")
    return yaml.safe_load(process.out), process.log


@pytest.mark.parametrize(
    ("name", "a", "b", "arguments", "rate"),
    [
        ("constant", 0, 0, "", lambda n: 1),
        ("poly", 0.1, 0.75, "", lambda n: (1 + 0.1 * n) ** -0.75),
        ("caffe_poly", 100, 2, "", lambda n: max(0, 1 - n / 100) ** 2),
        ("exp", 0.5, 30, "", lambda n: 0.5 ** (n / 30)),
        ("discexp", 0.5, 30, "", lambda n: 0.5 ** (n // 30)),
        ("linear", 0.004, 0.1, "", lambda n: max(1 - 0.008 * n, 0.2)),
        ("manual", 0, 0, "16:1,40:0.5,50:0.1", lambda n: 1 if n <= 16 else 0.5 if n <= 40 else 0.1),
        ("pass_manual", 0, 0, "0:1.0,5:0.25", lambda n: 1 if n < 80 else 0.25),
    ],
)
def test_a_v1_schedule_gives_its_rates_by_samples(host, name, a, b, arguments, rate):
    _, report = convert(
        host,
        f'learning_rate: 0.5 learning_rate_schedule: "{name}" learning_rate_args: "{arguments}"\n'
        f"learning_rate_decay_a: {a}\nlearning_rate_decay_b: {b}  # A comment.\n",
    )
    assert report == ""
    result = host.train(write_slope(host, 10, trainer={"epochs": 2}), "new.yaml")
    assert_ends_at(result["model"], -0.5 * sum(rate(8 * step) for step in range(20)))


def test_v1_parameters_keep_their_own_settings(host):
    job, report = convert(
        host,
        """model_config {
             type: "nn"
             parameters { name: "hidden1.weight" size: 5 learning_rate: 0.1 momentum: 0.9
                          decay_rate: 1e-3f initial_std: 0.5 }
             parameters < name: 'hidden1' ".bias", is_static: true; sparse_update: true >
             parameters { name: "deep.bias" dims: [1, 2] decay_rate_l1: 0.2 }
             parameters { name: "deep.weight" }
           }
           opt_config { batch_size: 32 algorithm: "sgd" learning_rate: 0.02 average_window: 0.5
                        max_average_window: 100 gradient_clipping_threshold: 25 }""",
    )
    assert job == {
        "strategy": {"sync": True},
        "optimizer": {
            "type": "sgd",
            "learning_rate": 0.02,
            "clip_value": 25,
            "average": {"rate": 0.5, "min_window": 100, "max_window": 100},
        },
        "trainer": {"batch_size": 32},
        "parameters": [
            {
                "name": "hidden1.weight",
                "optimizer": {
                    "type": "momentum",
                    "momentum": 0.9,
                    "rate_multiplier": 0.1,
                    "l2": 1e-3,
                },
                "initializer": {"type": "normal", "scale": 0.5},
            },
            {"name": "hidden1.bias", "frozen": True},
            {"name": "deep.bias", "optimizer": {"l1": 0.2}},
        ],
    }
    assert "old.txt:5: model_config.parameters.sparse_update" in report
    host.train(host.write_job(), "new.yaml")


@pytest.mark.parametrize(
    ("text", "optimizer", "words"),
    [
        ('learning_rate: 1 learning_method: "adadelta"', {"type": "adadelta", "rho": 0.95}, ""),
        ('learning_rate: 1 learning_method: "rmsprop"', {"centered": True}, ""),
        ('learning_rate: 1 learning_method: "adagrad"', {"epsilon": 1e-3}, "inside the root"),
        ('learning_rate: 1 learning_method: "adam" adam_beta1: 0.5', {"beta1": 0.5}, "the bias"),
        ("optimizer: Adadelta adadelta {decay: 0}", {"type": "adadelta", "epsilon": 1e-5}, ""),
        ("optimizer: 3 clip_norm: 2", {"type": "adagrad", "learning_rate": 1}, "never read it"),
        ("optimizer: Adam adam {beta_1: 0.5 epsilon: 1e-8}", {"epsilon": 1e-4}, "beta_2 is not"),
        (
            "sgd {momentum: 0.5 nesterov: true decay: 0.1} const_lr {learning_rate: 0.2}",
            {"type": "momentum", "nesterov": True, "l2": 0.1, "learning_rate": 0.2},
            "",
        ),
    ],
)
def test_a_rule_is_carried_over_or_reported(host, text, optimizer, words):
    job, report = convert(host, text)
    assert job["optimizer"].items() >= optimizer.items()
    assert words in report if words else report == ""
    host.run("ms-sched", "check", host.write_job(), "new.yaml")


def test_the_go_pserver_counts_updates_from_one(host):
    convert(host, "lr_policy: Linear linear_lr {learning_rate: 1 lr_decay_a: 0.1 lr_decay_b: 0.25}")
    result = host.train(write_slope(host, 12), "new.yaml")
    assert_ends_at(result["model"], -sum(max(1 - 0.1 * n, 0.25) for n in range(1, 13)))


def test_a_strategy_of_today_is_carried_over(host):
    job, report = convert(
        host,
        """mode: COLLECTIVE a_sync: true amp: true fuse_all_reduce_ops: true cudnn_search: true
           a_sync_configs { k_steps: 100 max_merge_var_num: 20 send_queue_size: 16 }
           localsgd_configs { k_steps: 1 } sharding: false sparse_table_configs { shard_num: 5 }
           trainer_desc_configs { stat_var_names: "label" }""",
    )
    assert job["strategy"] == {
        "amp": True,
        "async": True,
        "sync": False,
        "mode": "ps",
        "async_k_step": 100,
        "send_queue_size": 16,
    }
    for field in "mode", "fuse_all_reduce_ops", "cudnn_search", "max_merge_var_num":
        assert f"{field}: " in report
    assert "sparse_table_configs.shard_num" in report and "sharding" not in report
    assert job["trainer"] == {"stat_vars": "label"}
    assert "geo training" in host.run("ms-sched", "check", host.write_job(), "new.yaml")


@pytest.mark.parametrize(
    ("text", "left_out"),
    [
        ("dgc: true fuse_all_reduce_ops: true", "fuse_all_reduce_ops"),
        ("localsgd: true dgc: true", "localsgd"),
        ('recompute: true recompute_configs { checkpoints: "fc_0.tmp_0" }', "checkpoints"),
        ("recompute: true execution_strategy { num_threads: 4 }", "num_threads"),
        ("sync_batch_norm: true a_sync: true", "sync_batch_norm"),
    ],
)
def test_what_paddle_would_switch_off_is_left_out(host, text, left_out):
    _, report = convert(host, text)
    assert f"{left_out}: " in report
    host.run(
        "ms-sched",
        "check",
        host.write_job(model={"hidden": [4]}, strategy={"mode": None, "sync": None}),
        "new.yaml",
    )


def test_paddle_s_defaults_ask_for_no_parameter_server(host):
    job, report = convert(host, "mode: COLLECTIVE a_sync: true a_sync_configs { k_steps: -1 }")
    assert (job["strategy"]["mode"], report) == ("collective", "")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no field of"),
        ("a {\n b: 1", "old.txt:1: a: the file ends before the '}'"),
        ('\nname: "w', "old.txt:2: a string has no closing quote"),
        ("a 1", "expected ':' or '{'"),
        ("a {" * 100, "nested too deeply"),
        ("\0\1", "binary"),
        ("learning_rate: fast", "learning_rate: expected a number"),
        ("learning_rate: -1", "out of range"),
        ('learning_rate: 1 learning_method: "torch_momentum"', "has no rule here"),
        ('learning_rate: 1 learning_rate_schedule: "manual"', "give learning_rate_args"),
        ("optimizer: Ftrl", "unknown value 'Ftrl'"),
    ],
)
def test_what_cannot_be_converted_is_named(host, text, words):
    (host.folder / "old.txt").write_text(text)
    assert host.start("ms-sched", "convert", "old.txt").ends(2, words).out == ""
