"""distcl's additions, on methods other than the LVT that first had them."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from distcl.checks.contract.two_workers import DoublePrecision
from distcl.data.augment import normalise
from distcl.errors import InputError
from distcl.experiment.experiment import Experiment
from distcl.experiment.resolved_config import as_layer
from distcl.methods.base import read_out
from distcl.methods.task import Batch
from distcl.models.discriminant import Discriminant
from distcl.plugins.registry import BUILT_IN
from distcl.store.state import State
from distcl.training.additions import ROTATION_HEAD
from distcl.training.evaluation import class_logits
from distcl.training.learn import Hooks, begin_task, learn
from helpers import CPU, EXAMPLE_METHOD, SMOKE, cli, experiment, learn_tasks, resolved, same_state

EACH = {"readout": "discriminant", "adjust_logits": True, "averaging": 0.4, "distil_from": "teacher", "rotations": 0.5}
DECLINED = {
    "ridge": set(EACH),
    "finetune": {"adjust_logits"},
    "joint": {"adjust_logits"},
    "dynamic-er": {"averaging"},
    **{name: {"distil_from"} for name in ("dkt", "dytox", "icarl", "wa")},
}


def second_task(method, **values):
    case = experiment(method, **values)
    task = begin_task(learn_tasks(case, 1), case.config, case.stream, CPU)
    with torch.no_grad():  # so that it differs from its teacher
        for parameter in task.method.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return task


def made_up_batch(task, labels, replayed):
    """The features are given, and the teacher's are half of the method's."""
    features = torch.randn(len(labels), task.method.backbone.width, generator=torch.Generator().manual_seed(0))

    def features_of(backbone, part=slice(None)):
        return features[part] * (1 if backbone is task.method.backbone else 0.5)

    return Batch(torch.tensor(labels), torch.arange(replayed), torch.arange(0), features_of, None), features


def softmax(values):
    return [math.exp(each) / sum(map(math.exp, values)) for each in values]


@pytest.mark.parametrize("method", ["er", EXAMPLE_METHOD])
def test_adjusted_logits_carry_the_logarithm_of_each_class_share(method):
    task = second_task(method, method__adjust_logits=True)
    batch, features = made_up_batch(task, [2, 3, 3, 2, 2, 3, 0, 1], replayed=2)
    shifted = task.method.head(features) + torch.tensor([1, 1, 3, 3]).log()
    losses = F.cross_entropy(shifted, batch.labels, reduction="none", label_smoothing=0 if method == "er" else 0.1)
    expected = (losses[:6].mean() + losses[6:].mean()) / 2 if method == "er" else losses.mean()
    assert task.main_phase().loss(task, batch).item() == pytest.approx(expected.item())
    assert torch.equal(task.method.classify(features), F.linear(features, *task.method.head.parameters()))


def test_exemplars_that_are_mixed_into_the_epochs_count_by_their_number():
    task = second_task("wa", method__adjust_logits=True)
    batch, _ = made_up_batch(task, [2, 3, 0, 1], replayed=0)
    adjusted = task.main_phase().loss(task, batch)
    task.method.head.bias[2:] += math.log(len(task.rows) / len(task.memory))
    assert adjusted.item() == pytest.approx(task.method.loss(task, batch).item())


def test_stored_logits_are_written_and_compared_without_the_adjustment():
    task = second_task("derpp", method__adjust_logits=True)
    task.memory.write_logits(torch.arange(6), torch.ones(6, 4))
    batch, features = made_up_batch(task, [2, 3, 3, 0, 1, 0, 1, 0, 1], replayed=6)
    batch = Batch(batch.labels, batch.slots, torch.tensor([7, 8, 9]), batch.features, None)
    task.main_phase().loss(task, batch)
    plain = task.method.head(features)
    assert task.loss_terms["logits"].item() == pytest.approx(
        task.method.options.alpha * (plain[3:6] - 1).square().mean().item()
    )
    assert torch.allclose(task.memory.logits[7:10], plain[:3], atol=1e-6)


@pytest.mark.parametrize(("method", "distilled"), [("er", 4), ("agem", 2)])
def test_the_teacher_adds_its_divergence_on_the_images_that_the_loss_sees(method, distilled):
    task = second_task(method, method__distil_from="teacher", method__teacher_weight=3, method__teacher_temperature=4)
    batch, features = made_up_batch(task, [2, 3, 0, 1], replayed=2)
    ours, targets = task.method.head(features)[:distilled, :2], task.teacher.head(features / 2)[:distilled]
    pairs = zip((targets / 4).tolist(), (ours / 4).tolist(), strict=True)
    divergence = sum(p * math.log(p / q) for a, b in pairs for p, q in zip(softmax(a), softmax(b), strict=True))
    added = task.main_phase().loss(task, batch) - task.method.loss(task, batch)
    assert added.item() == pytest.approx(3 * 4**2 * divergence / distilled, rel=1e-3)


def test_rotations_add_a_cross_entropy_over_every_turn_of_every_new_class():
    task = second_task("er", method__rotations=0.5, method__rotation_weight=3)
    method, rows = task.method.eval(), [task.rows[task.labels[task.rows] == label][:3] for label in (2, 3)]
    batch = task.batch(np.array([rows[0][0], rows[1][0], task.memory.rows[0], *rows[0][1:], rows[1][1]]))
    images, head = batch.images(), getattr(method, ROTATION_HEAD)
    quarter_turn, half_turn = images[0].mT.flip(1), images[1].flip(1, 2)
    # The third image is of an old class, so it counts neither turned nor upright.
    seen = torch.stack([quarter_turn, half_turn, *images[[0, 1, 3, 4, 5]]])
    logits = head(method.backbone(seen)).tolist()
    losses = [-math.log(softmax(each)[label]) for each, label in zip(logits, [1, 6, 0, 4, 0, 0, 4], strict=True)]
    added = task.main_phase().loss(task, batch) - method.loss(task, batch)
    assert added.item() == pytest.approx(3 * sum(losses) / 7, rel=1e-4)


def test_turned_images_do_not_move_the_statistics_that_prediction_uses():
    statistics = []
    for share in (0, 1):
        case = experiment("lvt", method__rotations=share)
        task = begin_task(State(), case.config, case.stream, CPU)
        for _ in range(2):
            task.main_phase().loss(task, task.batch(task.rows[:9]))
        statistics.append(torch.cat([each.flatten() for each in task.method.backbone.buffers() if each.dim()]))
    assert torch.equal(*statistics)


@pytest.mark.parametrize("method", sorted(set(BUILT_IN) - {"ridge"}))
def test_rotations_change_every_method_from_task_one_and_leave_no_weights_behind(method):
    plain, turning = (experiment(method, method__rotations=share) for share in (0, 0.5))
    assert plain.keys[0] != turning.keys[0]
    without, with_rotations = learn_tasks(plain, 2), learn_tasks(turning, 2)
    assert without.weights.keys() == with_rotations.weights.keys()
    assert not same_state(without, with_rotations)


def test_a_task_with_rotations_resumes_exactly(monkeypatch):
    monkeypatch.setattr("distcl.training.learn.STEPS_PER_LOSS_READ", 1)
    case, saved = experiment("lvt", method__rotations=0.5, train__save_seconds=0), []
    whole = learn(State(), case.config, case.stream, CPU, Hooks(save=lambda state: saved.append(state.to_bytes())))
    assert same_state(whole, learn(State(), case.config, case.stream, CPU, Hooks(), State.from_bytes(saved[0])))


@pytest.mark.parametrize("method", ["lvt", "er", "dytox"])
def test_averaging_moves_the_backbone_back_by_its_share(method):
    plain = experiment(method, **({"method.finetune_epochs": 0} if method == "dytox" else {}))
    averaged = Experiment(plain.config.changed(as_layer({"method.averaging": 0.25}, "test")), plain.stream)
    assert averaged.keys[0] == plain.keys[0]
    first = learn_tasks(plain, 1)
    free, held = (learn_tasks(case, 2, state=first).weights for case in (plain, averaged))
    for name, end in free.items():
        if name.startswith("backbone") and name in first.weights and end.is_floating_point():
            assert torch.allclose(held[name], 0.75 * end + 0.25 * first.weights[name], atol=1e-6), name
        elif not name.startswith(("anchor", "importance")):
            assert torch.equal(held[name], end), name


@pytest.mark.parametrize("method", ["lvt", "er", "dynamic-er", EXAMPLE_METHOD])
def test_the_discriminant_changes_the_predictions_and_not_the_training(method):
    head, discriminant = (learn_tasks(experiment(method, method__readout=name)) for name in ("head", "discriminant"))
    assert all(torch.equal(discriminant.weights[name], weight) for name, weight in head.weights.items())
    assert sum(discriminant.scores.matrix[-1]) > sum(head.scores.matrix[-1]) + 30


def test_the_discriminant_measures_the_features_that_a_closing_phase_leaves():
    case = experiment("dkt", method__readout="discriminant", method__finetune_lr=0.05)
    task = begin_task(learn_tasks(case, 1), case.config, case.stream, CPU)
    task.method = method = learn_tasks(case, 2).restore(case.config)
    features = task.features(task.rows[task.labels[task.rows] == 3])
    assert torch.allclose(method.discriminant.means[3], features.mean(0), atol=1e-4)
    assert torch.equal(read_out(method, features), method.discriminant(features))


@pytest.mark.parametrize("method", ["lvt", "ridge"])
def test_with_mirror_scoring_and_predicting_both_use_the_mean_features_of_two_views(method):
    case = experiment(method, images__mirror=True)
    model, rows = learn_tasks(case).restore(case.config).eval(), case.stream.scored_rows()[:8]
    images = normalise(case.stream.scored.images.read(rows, CPU.device), case.config.settings.images)
    mirrored = images[..., range(images.shape[3] - 1, -1, -1)]
    expected = read_out(model, torch.stack([model.backbone(images), model.backbone(mirrored)]).mean(0))
    assert not torch.allclose(expected, read_out(model, model.backbone(images)), atol=1e-3)
    assert torch.allclose(model(images), expected, atol=1e-4)
    assert torch.allclose(class_logits(model, case.stream, rows, case.stream.output_classes, CPU), expected, atol=1e-4)


def test_old_classes_get_the_features_that_a_growing_backbone_gains():
    with DoublePrecision():
        narrow = torch.randn(500, 3, generator=torch.Generator().manual_seed(0))
        mixing, discriminant = torch.tensor([[1.0, 0, 0, 2], [0, 1, 0, -1], [0, 0, 1, 0]]), Discriminant()
        discriminant.grow(1, 3)
        discriminant.add_classes(narrow + 1, torch.zeros(500, dtype=torch.int64))
        discriminant.grow(1, 4)
        discriminant.follow_drift(narrow, narrow @ mixing)
        assert torch.allclose(discriminant.means[0], (narrow + 1).mean(0) @ mixing, atol=0.03)


@pytest.mark.parametrize("method", BUILT_IN)
def test_each_addition_is_on_or_refused_with_its_cause(method):
    assert not resolved(method).additions
    for name, value in EACH.items():
        is_declined = name in DECLINED.get(method, ())
        assert bool(resolved(method, **{f"method.{name}": value}).additions) != is_declined
        for command in [["train", *SMOKE, "--method"], ["check"]] if is_declined else []:
            refusal = cli(*command, method, "--set", f"method.{name}={value}")
            assert (refusal.status, f"method.{name} cannot act, because" in refusal.err) == (2, True)


def test_a_declined_addition_changes_neither_the_result_nor_the_keys():
    plain, asked = experiment("icarl"), experiment("icarl", method__distil_from="teacher")
    assert plain.keys == asked.keys
    assert same_state(learn_tasks(plain, 2), learn_tasks(asked, 2))


def test_a_method_that_calls_all_its_options_idle_does_not_share_task_one_across_readouts():
    assert experiment("dkt").keys[0] != experiment("dkt", method__readout="discriminant").keys[0]


OWN_AVERAGING = """import distcl

class Options(distcl.MethodSettings):
    averaging: float = 0.9

class Mine(distcl.Method):
    Options = Options
"""


def test_a_users_own_option_keeps_its_meaning_although_an_addition_has_its_name(caplog):
    Path("mine.py").write_text(OWN_AVERAGING)
    one, other = (experiment("mine.py", method__averaging=value) for value in (0.9, 5))
    assert "declares method.averaging itself" in caplog.text
    assert one.keys[0] != other.keys[0]
    assert same_state(learn_tasks(one, 2), learn_tasks(other, 2))


def test_a_subclass_of_lvt_can_give_an_addition_another_default():
    source = OWN_AVERAGING.replace("distcl.MethodSettings", "lvt.LvtSettings").replace("distcl.Method", "lvt.Lvt")
    Path("mine.py").write_text(f"from distcl.methods import lvt\n{source}")
    assert resolved("mine.py").additions.averaging == 0.9


def test_a_subclass_of_lvt_keeps_its_own_rotations():
    source = OWN_AVERAGING.replace("distcl.MethodSettings", "lvt.LvtSettings").replace("distcl.Method", "lvt.Lvt")
    Path("mine.py").write_text(f"from distcl.methods import lvt\n{source.replace('averaging', 'rotations')}")
    assert not resolved("mine.py").additions


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("    pass", "puts exemplars in a batch"),
        (
            "    def loss(self, task, batch):\n        return batch.features(self.backbone).mean()",
            "takes no logits of all classes from self.head",
        ),
    ],
)
def test_a_users_method_whose_logits_cannot_be_adjusted_is_stopped(body, cause):
    Path("mine.py").write_text(f"import distcl\n\nclass Mine(distcl.Method):\n{body}\n")
    with pytest.raises(InputError, match=cause):
        learn_tasks(experiment("mine.py", method__adjust_logits=True), 2)
