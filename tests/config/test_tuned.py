"""The searched settings reach only the method, preset, data and kind of network that they were found for."""

from pathlib import Path

import pytest

from distcl.config.tuned import tuned_values
from distcl.search.space_file import load_space
from distcl.workflows.request import Request
from helpers import BACKBONE, needs_backbone, resolved

TUNED = ["er", "derpp", "icarl", "dkt"]


@pytest.mark.parametrize("method", TUNED)
def test_the_untuned_config_undoes_exactly_what_the_search_found(method, monkeypatch):
    tuned = resolved(method, "cifar100", "small")
    untuned = Request("cifar100", preset="small", config=f"{method}-untuned").resolve().values
    monkeypatch.setattr("distcl.experiment.resolved_config.tuned_values", lambda *names: {})
    assert untuned == resolved(method, "cifar100", "small").values != tuned.values
    assert not tuned.has_additions


@pytest.mark.parametrize("method", TUNED)
def test_the_default_grid_holds_the_tuned_values(method):
    config = resolved(method, "cifar100", "small")
    grid = load_space(None, config, {}).dimensions
    for key, value in tuned_values(method, "small", "cifar100").items():
        assert config.values[key] == value
        assert value in grid.get(key, [value]), key


def test_other_presets_data_and_subclasses_stay_untuned():
    Path("mine.py").write_text("import distcl.methods.er as er\n\nclass Mine(er.Er):\n    pass\n")
    cases = [("er", "cifar100", "medium"), ("er", "digits", "small"), ("mine.py", "cifar100", "small")]
    assert [resolved(*each).values["train.optimizer"] for each in cases] == ["sgd"] * 3


@needs_backbone
def test_a_pretrained_network_keeps_its_own_rates():
    train = resolved("er", "cifar100", "small", model__backbone=BACKBONE).settings.train
    assert (train.optimizer, train.lr, train.weight_decay) == ("sgd", 0.01, 0)
