from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from distcl.config.presets import NAMED_DATASETS
from distcl.config.yaml_file import parse_assignments, read_layer
from distcl.errors import InputError
from distcl.experiment.resolved_config import as_layer, resolve
from distcl.plugins.registry import BUILT_IN
from distcl.search.space_file import load_space, shipped_spaces
from distcl.store.config_file import nested, read_config, to_yaml
from helpers import SMOKE, cli, resolved

CLEAN = "dataset: digits\ntrain:\n  lr: 0.001\n  epochs: 10\nmethod:\n  alpha: 2\n"


def from_file(content, name="config.yaml"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return resolve(read_config(Path(name)).layer, {}, "smoke")


def space_from(text):
    Path("space.yaml").write_text(text)
    return load_space("space.yaml", resolved(), {})


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        "# réglages d'été\n---\n" + CLEAN + "\n\n",
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("0.001", '"0.001"').replace("10", "'10'"),
        CLEAN.replace("10", "010"),
        CLEAN.replace("10", "10.0") + "memory:\n",
        CLEAN.replace("10", "1e1"),
        CLEAN.replace("  lr: 0.001", "  <<: [{lr: 0.001, epochs: 3}, {lr: 0.5}]"),
        "<<: {dataset: cifar100, method.alpha: 2}\ndataset: digits\ntrain: {lr: 0.001, epochs: 10}\n",
        "dataset: digits\ntrain.lr: .001\ntrain.epochs: 10\nmethod.alpha: 2\n",
    ],
)
def test_a_config_as_people_save_it_means_the_same(content):
    assert from_file(content, "mes réglages.yaml").values == from_file(CLEAN).values


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "train.lr: 0.5\n", "line 7: train.lr is repeated; it is also at config.yaml, line 3"),
        (CLEAN.replace("0.001", "0,001"), "line 3: train.lr cannot be 0,001"),
        (CLEAN.replace("0.001", ".nan"), "line 3: train.lr cannot be"),
        (CLEAN.replace("0.001", "inf"), "line 3: train.lr cannot be"),
        (CLEAN.replace("10", "true"), "line 4: train.epochs cannot be true"),
        (CLEAN.replace("alpha", "alhpa"), "line 6: unknown setting method.alhpa. Did you mean method.alpha"),
        (CLEAN.replace("  lr", "\tlr"), "line 3: .*'.t'"),
        ((CLEAN + "# été\n").encode("cp1252"), "line 7: this is not UTF-8"),
        (CLEAN.replace("10", "1.25e1"), "line 4: train.epochs cannot be 1.25e1"),
        (CLEAN + "<<: base\n", "takes a mapping"),
        ("# nothing\n", "is empty"),
        (CLEAN + "train.milestones: [0,5, 0,75]\n", "line 7: 0,5 is ambiguous"),
        ("format: 99\n" + CLEAN, "format 99"),
        ("- digits\n", "line 1: expected `key: value`"),
        ("a: &a [*a]\n", "too many values"),
        ("a: [[[[[[[[[[1]]]]]]]]]]\n", "nested too deeply"),
        ("#" * 300_000, "larger than the limit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_config_is_refused_by_line(content, message):
    with pytest.raises(InputError, match=message):
        from_file(content)


def test_set_goes_over_the_config_which_goes_over_the_preset():
    config = as_layer({"dataset": "digits", "train.epochs": 7, "train.lr": 0.5}, "file")
    train = resolve(config, parse_assignments(["train.lr=2e-2"]), "smoke").settings.train
    assert (train.epochs, train.lr, train.batch_size) == (7, 0.02, 16)


@pytest.mark.parametrize("method", BUILT_IN)
@pytest.mark.parametrize("preset", ["paper", "medium", "small", "smoke"])
def test_every_preset_survives_export(method, preset):
    for dataset in NAMED_DATASETS:
        original = resolved(method, dataset, preset)
        assert from_file(to_yaml(nested(original.values))).values == original.values


@given(st.floats(1e-12, 1e6))
def test_a_number_given_with_set_arrives_exactly(value):
    layer = parse_assignments(["dataset=digits", f"train.lr={value!r}"])
    assert resolve({}, layer, "smoke").settings.train.lr == value


def test_a_scalar_is_a_list_of_one_and_a_repeated_value_is_one_trial():
    grid = space_from("method.alpha: 2\ntrain:\n  lr: [1e-3, 0.001, '0.01']\n").grid()
    assert grid == [{"method.alpha": 2, "train.lr": 0.001}, {"method.alpha": 2, "train.lr": 0.01}]


@pytest.mark.parametrize("name", sorted(shipped_spaces().keys() - {"wide"}))
def test_shipped_spaces_fit_their_method(name):
    space = load_space(name, resolved(name if name in BUILT_IN else name.partition("-")[0]), {})
    assert name == "lvt-ranges" or 12 <= len(space.grid()) <= 108


def test_a_key_that_the_user_sets_leaves_the_default_space():
    assert "method.alpha" in read_layer(shipped_spaces()["lvt-smoke"])
    plan = cli("tune", *SMOKE, "--set", "method.alpha=3", "--dry-run", "--json").json
    assert plan["settings"]["method"]["alpha"] == 3
    assert "method.alpha" not in plan["plan"]["space"]
    assert not Path("distcl-out").exists()


@pytest.mark.parametrize(
    ("arguments", "space", "message"),
    [
        (["--set", "method.alhpa=1"], None, "Did you mean method.alpha?"),
        (["--set", "lr=1"], None, "Did you mean train.lr?"),
        (["--set", "train.lr=-1"], None, "train.lr cannot be -1"),
        (["--set", "train.lr"], None, "KEY=VALUE"),
        (["--set", "seed=1", "--seed", "2"], None, "given twice"),
        (["--set", "memory.size=3"], None, "less than one exemplar"),
        (["--method", "icarl", "--set", "memory.policy=reservoir"], None, "needs a quota"),
        (["--set", "model.widths=[10]"], None, "multiples of head_width"),
        (["--set", "scenario.order=[0,0,1]"], None, "has 0 twice"),
        (["--set", "scenario.order=[0,99]"], None, "has 99"),
        (["--set", "scenario.tasks=7"], None, "6 classes cannot be divided"),
        (["--method", "lwt"], None, "Did you mean lvt?"),
        (["--method", "absent.py"], None, "Cannot read the method file"),
        (["--config", "absent.yaml"], None, "Cannot read absent.yaml"),
        (["--space", "absent.yaml"], None, "neither a file nor a shipped one"),
        (["--workers", "0"], None, "--workers cannot be 0"),
        (["--workers", "999"], None, "this machine has at most"),
        (["--sampler", "bayes"], None, "--sampler cannot be bayes"),
        (["--first-tasks", "9"], None, "only 3 tasks"),
        (["--out", "ftp://x/y"], None, "s3://"),
        ([], "method.alpah: [1]", "line 1: unknown setting"),
        ([], "method.alpha: []", "needs from 1"),
        ([], "method.alpha: [1, -1]", "cannot be -1"),
        ([], "train.lr: {low: 0.01, high: 1}", "needs --budget, or --sampler tpe or random"),
        (["--sampler", "tpe"], "train.lr: {low: 1, high: 0.1}", "low < high"),
        (["--sampler", "tpe"], "memory.size: {low: 1, high: 5}", "less than one exemplar"),
        ([], "memory.size: [2, 3]", "can be trained. At the point memory.size=2"),
        ([], "train.lr: {low: 0.1, high: 1, step: 0}", "a step of 0 must give"),
        ([], "train.lr: {low: 0.1, high: 1, step: 1e-9}", "from 2 to 10,000 values"),
        ([], "train.lr: {low: 0.1, high: 1, step: nan}", "step is a number"),
        ([], "train.lr: {low: 0.1, high: 1, step: 0.1, log: true}", "log or step"),
        ([], "memory.size: {low: 6, high: 9, step: 1.5}", "cannot be 7.5"),
        ([], "wide: true", "Say how much to spend with --budget"),
        ([], "wide: very", "wide is true or false"),
        (["--set", "train.lr=1"], "train.lr: [0.1, 0.2]", "cannot also fix it"),
        ([], "method.name: [er, lvt]", "cannot be searched"),
        ([], "", "nothing to search"),
    ],
)
def test_bad_input_exits_2_before_ray_starts(arguments, space, message, monkeypatch):
    monkeypatch.setattr("distcl.cluster.runtime.ray_session", lambda address: pytest.fail("Ray was started"))
    if space is not None:
        Path("space.yaml").write_text(space)
        arguments = [*arguments, "--space", "space.yaml"]
    outcome = cli("tune", *SMOKE, *arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert outcome.err.count("\n") == 1
    assert not Path("distcl-out").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cifar100", "--data", "absent"], "does not exist"),
        (["cifar100", "--data", "."], "holds no CIFAR-100"),
        (["cifar10"], "Did you mean cifar100?"),
        (["imagenet100"], "--data PATH"),
        (["."], "has no data"),
        ([], "Name a data set"),
    ],
)
def test_a_bad_data_path_exits_2(arguments, message):
    outcome = cli("train", *arguments)
    assert outcome.status == 2
    assert message in outcome.err


def test_either_limit_on_the_memory_replaces_the_other_in_the_layers_below():
    by_class = resolved("er", memory__per_class=3)
    in_all = by_class.changed(as_layer({"memory.size": 14}, "test"))
    assert [each.settings.memory.capacity(6) for each in (by_class, in_all)] == [18, 14]
    assert (by_class.values["memory.size"], in_all.values["memory.per_class"]) == (None, None)
