"""Plug-ins as a researcher would first write them: each works as meant, or is refused by name."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import distcl
from distcl.methods.er import Er
from helpers import ROOT, SMOKE, cli, needs_two_cpus, train_json


def train(method, out="run", **settings):
    settings = {key.replace("__", "."): value for key, value in settings.items()}
    return distcl.train("digits", method=method, preset="smoke", settings=settings, out=out, gpus_per_worker=0)


def test_overriding_grow_without_super_still_gives_a_head():
    class Mine(Er):
        def consolidate(self, task):
            super().consolidate(task)
            task.diagnostics["mine"] = len(task.memory)

        def grow(self, new_classes):
            self.register_buffer("newest", torch.tensor(new_classes))

    mine, plain = train(Mine), train(Er, "plain")
    assert [each["mine"] for each in mine.history] == [20, 20, 18]
    assert (len(mine.exemplars), mine.exemplars, mine.matrix) == (18, plain.exemplars, plain.matrix)


def test_a_consolidate_that_chooses_no_exemplars_is_told_how_to():
    class Mine(Er):
        def consolidate(self, task):
            pass

    with pytest.raises(distcl.InputError, match=r"Mine.consolidate chose no exemplars in task 1.*choose_exemplars\(\)"):
        train(Mine)
    assert len(train(Mine, "without memory", memory__size=0).matrix) == 3


def test_a_read_out_of_its_own_without_a_head_is_told_what_is_missing():
    class Mine(distcl.Method):
        def grow(self, new_classes):
            pass

        def classify(self, features):
            return self.head(features)

    with pytest.raises(distcl.DistclError, match=r"Call super\(\).grow"):
        train(Mine)


def test_any_method_gets_a_true_reservoir():
    class Mine(Er):
        takes_reservoir = True

        def consolidate(self, task):
            task.diagnostics["offered"] = task.memory.offered

    result = train(Mine, memory__policy="reservoir")
    assert [each["offered"] for each in result.history] == [48, 96, 144]
    assert len(set(result.exemplars)) == 20  # quotas would leave 18
    assert "cannot be reservoir" in cli("train", *SMOKE, "--method", "icarl", "--set", "memory.policy=reservoir").err


def test_named_terms_are_logged_and_sum_to_the_loss():
    class Mine(Er):
        def loss(self, task, batch):
            return task.term("fit", super().loss(task, batch)) + task.term("size", self.head.weight.square().sum())

    last = train(Mine).history[-1]
    assert last["loss/fit"] + last["loss/size"] == pytest.approx(last["loss"])
    assert b"loss/size" in b"".join(path.read_bytes() for path in Path("run/tensorboard").iterdir())


def test_a_network_of_ones_own_takes_settings():
    class Linear(distcl.Backbone):
        def __init__(self, width, image_size):
            super().__init__()
            self.width, self.layer = width, nn.Linear(3 * image_size**2, width)

        def forward(self, images):
            return self.layer(images.flatten(1))

    class Settings(distcl.NetworkSettings):
        width: int = 4

        def build(self, image_size):
            return Linear(self.width, image_size)

    class Mine(Er):
        Network = Settings

    result = train(Mine, model__width=5)
    assert (result.parameters, result.history[-1]["flops"]) == (769 * 5 + 6 * 6, 768 * 5 + 5 * 6)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (lambda task: task.rows[:21], "keeps 21 exemplars"),
        (lambda task: np.flatnonzero(task.labels == 5)[:2], "later task"),
    ],
)
def test_a_memory_that_would_inflate_the_result_is_refused(rows, cause):
    class Mine(Er):
        def consolidate(self, task):
            task.keep(rows(task))

    with pytest.raises(distcl.DistclError, match=cause):
        train(Mine)


def test_drawing_images_of_a_later_task_is_refused():
    class Mine(Er):
        def training_rows(self, task):
            return np.arange(len(task.labels))

    with pytest.raises(distcl.DistclError, match="held out, or of a later task"):
        train(Mine)


def test_a_tensor_that_would_be_lost_stops_the_run():
    Path("mine.py").write_text(
        "import distcl\nclass Mine(distcl.Method):\n    def consolidate(self, task): self.mean = task.rows + 1"
    )
    outcome = cli("train", *SMOKE, "--method", "mine.py")
    assert (outcome.status, "stores tensors in self.mean" in outcome.err) == (2, True)


def test_the_bias_correction_example_needs_only_public_names_and_predicts_through_its_read_out():
    example = ROOT / "examples/bias_correction.py"
    assert "from distcl" not in example.read_text()
    assert [each["steps"] for each in train_json("--method", example)["history"]] == [3, 53, 53]


def test_an_edited_class_is_another_method():
    def scaled(factor):
        class Mine(Er):
            def loss(self, task, batch):
                return factor * super().loss(task, batch)

        return Mine

    assert train(scaled(1)).state == train(scaled(1)).state
    with pytest.raises(distcl.InputError, match="other settings, code or data"):
        train(scaled(2))
    with pytest.raises(distcl.InputError, match="a name or a subclass"):
        train(nn.Linear)


@needs_two_cpus
@pytest.mark.parametrize(
    "guard",
    [
        pytest.param("if __name__ == '__main__':", marks=pytest.mark.exhaustive),
        pytest.param("if True:", marks=pytest.mark.slow),
    ],
)
def test_a_scripts_own_class_reaches_rays_workers(guard):
    Path("script.py").write_text(f"""
import distcl
class Mine(distcl.Method):
    def consolidate(self, task):
        super().consolidate(task)
        task.diagnostics["mine"] = 7
{guard}
    print(distcl.train("digits", method=Mine, preset="smoke", workers=2, gpus_per_worker=0).history[-1]["mine"])
""")
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=300)
    assert done.stdout.split()[-1:] == ["7"], done.stderr
