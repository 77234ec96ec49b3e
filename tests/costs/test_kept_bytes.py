"""The bytes that a method carries from task to task, and comparisons that hold them equal."""

import csv
from pathlib import Path

import pytest

import distcl
from distcl.costs.kept_bytes import Keeping, exemplars_within
from distcl.workflows.comparing import Compare
from distcl.workflows.request import Request
from helpers import SMOKE, carry_out, cli, experiment, learn_tasks

IMAGE, CLASSES, WIDTH = 16 * 16 * 3, 6, 64
DISCRIMINANT = 4 * (WIDTH * WIDTH + 2 * CLASSES * WIDTH)
READS_LOGITS = """import distcl, torch

class Mine(distcl.Method):
    def grow(self, new_classes):
        super().grow(new_classes)
        self.norm = torch.nn.BatchNorm1d(5)
        self.register_buffer("prototypes", torch.zeros(self.classes_by_task[-1].stop, 10))
        self.register_buffer("scratch", torch.zeros(99), persistent=False)

    def recall(self, task, batch):
        return task.memory.stored_logits(batch.slots)
"""


@pytest.mark.parametrize(
    ("method", "values", "images", "logits", "statistics"),
    [
        ("er", {}, 18, 0, 0),
        ("er", {"method.readout": "discriminant"}, 18, 0, DISCRIMINANT),
        ("er", {"method.readout": "compact_discriminant"}, 18, 0, 2 * (2 + CLASSES * WIDTH + WIDTH * (WIDTH + 1) // 2)),
        ("derpp", {}, 18, 18 * CLASSES * 4, 0),
        ("derpp", {"model.outputs": 50}, 18, 18 * 50 * 4, 0),
        ("icarl", {}, 18, 0, CLASSES * WIDTH * 4),
        ("hal", {}, 18, 0, CLASSES * IMAGE * 4),
        ("joint", {}, CLASSES * 20, 0, 0),
        ("mine.py", {}, 18, 18 * CLASSES * 4, CLASSES * 10 * 4),
    ],
)
def test_each_kind_is_counted(method, values, images, logits, statistics):
    Path("mine.py").write_text(READS_LOGITS)
    assert Keeping.of(experiment(method, **values)).with_exemplars(18) == {
        "total": images * IMAGE + logits + statistics,
        "images": images * IMAGE,
        "logits": logits,
        "statistics": statistics,
    }


def test_lvt_counts_its_anchors_and_counts_logits_only_if_it_distils_from_them():
    case = experiment("lvt")
    weights, keeping = learn_tasks(case, 1).weights, Keeping.of(case)
    anchored = sum(each.nbytes for name, each in weights.items() if name.endswith(("attention.key", "attention.bias")))
    assert keeping.statistics == 2 * anchored  # the anchors, and their importance
    assert (keeping.logits, Keeping.of(experiment("lvt", method__distil_from="teacher")).logits) == (4 * CLASSES, 0)


@pytest.mark.parametrize("budget", range(25_000, 90_000, 12_345))
def test_the_memory_is_the_largest_that_fits(budget):
    case = experiment("derpp", method__readout="discriminant")
    size, keeping = exemplars_within(budget, case), Keeping.of(case)
    assert keeping.with_exemplars(size)["total"] <= budget < keeping.with_exemplars(size + 1)["total"]


def test_a_run_reports_them():
    trained = cli("train", *SMOKE, "--method", "derpp", "--out", "run")
    assert "Kept from task to task besides the network: 16 kB of images, 1 kB of logits." in trained.out
    assert distcl.read("run").kept_bytes["total"] == 20 * (IMAGE + 4 * CLASSES)


def test_a_comparison_holds_them_equal_and_takes_more_methods_later():
    request = Request("digits", preset="smoke", out="table")
    first = carry_out(Compare.of(request, "derpp", 1, kept_bytes="40kB")).methods
    methods = carry_out(Compare.of(request, "fdr,derpp,icarl,finetune", 1, kept_bytes=40_000)).methods
    assert methods[1] == first[0]
    means, with_logits = CLASSES * WIDTH * 4, IMAGE + 4 * CLASSES
    derpp, icarl = 40_000 // with_logits, (40_000 - means) // IMAGE // CLASSES * CLASSES
    assert [len(distcl.read(f"table/{name}/seed-0").exemplars) for name in ("derpp", "icarl")] == [derpp, icarl]
    kept = [derpp // CLASSES * CLASSES * with_logits, derpp * with_logits, icarl * IMAGE + means, 0]
    assert [each.kept_bytes for each in methods] == kept
    assert [int(row["kept_bytes"]) for row in csv.DictReader(Path("table/table.csv").read_text().splitlines())] == kept
    assert "memory.size: 50 there, 20 now" in cli("compare", *SMOKE, "--out", "table", "--methods", "derpp").err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--kept-bytes", "10kB"], "With one exemplar for each class, hal keeps 23,040 bytes"),
        (["--kept-bytes", "much"], "--kept-bytes cannot be much"),
        (["--kept-bytes", "1MB", "--set", "memory.size=9"], "the kept bytes decide the memory"),
        (["--kept-bytes", "1MB", "--tune", "--trials", 2, "--space", "space.yaml"], "changes how many bytes it keeps"),
    ],
)
def test_what_would_leave_them_unequal_is_refused(options, cause):
    Path("space.yaml").write_text("method.readout: [head, discriminant]")
    refusal = cli("compare", *SMOKE, "--methods", "hal", *options)
    assert (refusal.status, cause in refusal.err) == (2, True), refusal.err
