"""The named configs that switch distcl's additions to LVT on and off."""

from pathlib import Path

import pytest

from distcl.errors import InputError
from distcl.workflows.request import Request
from helpers import SMOKE, cli, resolved, train_json


def values(preset, config=None):
    return Request("cifar100", preset=preset, config=config).resolve().values


def differences(first, second):
    return {key for key in first if first[key] != second[key]}


def test_the_laptop_presets_default_to_lvt_plus_and_the_paper_preset_to_the_original():
    for preset in ("small", "medium"):
        assert values(preset) == values(preset, "lvt-plus") != values(preset, "lvt-original")
    assert differences(values("paper"), values("paper", "lvt-original")) == {"method.r0"}


@pytest.mark.parametrize("preset", ["small", "medium", "paper"])
def test_the_original_has_no_addition_on_any_preset(preset):
    config = Request("cifar100", preset=preset, config="lvt-original").resolve()
    assert not config.has_additions
    assert config.settings.memory.policy == "confidence"


def test_a_subclass_gets_the_papers_lvt():
    Path("mine.py").write_text("import distcl.methods.lvt as lvt\n\nclass Mine(lvt.Lvt):\n    pass\n")
    own = resolved("mine.py", "cifar100", "small").values
    assert differences(own, values("small", "lvt-original")) == {"method.name", "method.r0"}


def test_the_users_own_file_is_never_replaced_by_a_named_config():
    with pytest.raises(InputError, match=r"Cannot read lvt-plus\.yaml"):
        values("smoke", "lvt-plus.yaml")
    Path("lvt-plus").write_text("method.beta: 7")
    assert values("smoke", "lvt-plus")["method.beta"] == 7


def test_a_comparison_of_one_method_takes_that_methods_config():
    arguments = ["compare", *SMOKE, "--config", "lvt-plus", "--dry-run", "--methods"]
    assert cli(*arguments, "lvt").status == 0
    assert "from --methods alone" in cli(*arguments, "lvt,er").err


def test_extend_cannot_change_the_readout():
    train_json()
    Path("more").mkdir()
    refusal = cli("extend", "run", "more", "--set", "method.readout=discriminant")
    assert "extend cannot change method.readout" in refusal.err
