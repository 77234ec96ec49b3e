import numpy as np
import pytest
import torch
from scipy.special import softmax
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from distcl.costs.dry_run import steps_by_task
from distcl.costs.kept_bytes import grown_method
from distcl.models.dkt import DuplexClassifier
from distcl.models.lvt import InterTaskAttention, LvtNetworkSettings
from distcl.models.size import count_flops
from distcl.store.state import State
from distcl.training.learn import Hooks, begin_task, fit
from helpers import CPU, DATA, experiment, learn_tasks, needs_data, resolved, same_state


def paper_method(name, dataset, *task_sizes):
    paper = resolved(name, dataset, "paper")
    method = paper.method(paper.settings)
    for size in task_sizes:
        method.grow(size)
    return method


def parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def multiply_adds(method):
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        method.eval()(torch.zeros(1, 3, 32, 32))
    return counter.get_total_flops() / 2


def test_lvt_has_the_papers_size():
    assert parameters(paper_method("lvt", "cifar100", *[10] * 10)) == 8_916_838
    assert parameters(paper_method("lvt", "tiny-imagenet", *[20] * 10)) == pytest.approx(9.0e6, rel=0.01)
    assert parameters(paper_method("lvt", "imagenet100", *[10] * 10)) == pytest.approx(8.94e6, rel=0.005)


def test_dkt_has_the_papers_size_and_hardly_grows():
    first, last = paper_method("dkt", "cifar100", 10), paper_method("dkt", "cifar100", *[10] * 10)
    assert (parameters(first), parameters(last)) == (10_836_298, 10_875_172)
    assert multiply_adds(first) == pytest.approx(0.611e9, rel=0.01)
    assert 1 < multiply_adds(last) / multiply_adds(first) < 1.01
    assert parameters(paper_method("dkt", "imagenet100", 10)) == 10_987_594


def test_the_baselines_use_resnet18():
    assert parameters(paper_method("er", "cifar100", 100)) == 11_220_132


def test_inter_task_attention_follows_its_formula():
    attention = InterTaskAttention(LvtNetworkSettings(widths=[8], head_width=4), 8, 3).double()
    torch.nn.init.normal_(attention.bias)
    tokens = torch.randn(5, 3, 8, dtype=torch.double)
    weights = {name: parameter.detach().numpy() for name, parameter in attention.named_parameters()}
    query, value = (tokens.numpy() @ weights[f"{name}.weight"].T for name in ("query", "value"))
    heads = []
    for head, part in enumerate((slice(4), slice(4, 8))):
        scores = query[..., part] @ weights["key"][head].T
        scores = (scores - scores.mean()) / np.sqrt(scores.var() + 1e-5)
        heads.append(softmax((scores + weights["bias"][head]) / 2, -1) @ value[..., part])
    assert attention(tokens).detach().numpy() == pytest.approx(np.concatenate(heads, -1) @ weights["output.weight"].T)


def test_the_duplex_classifier_merges_unequal_tasks_into_the_stability_head():
    classifier = DuplexClassifier(4, duplex=True, keep_biases=True)
    classifier.add_task(5)
    classifier.add_task(2)
    norm, second = classifier.heads[0].norm, classifier.heads[1].linear
    classifier.add_task(3)
    stability = classifier.heads[0]
    assert [head.linear.out_features for head in classifier.heads] == [7, 3]
    assert stability.norm is norm
    assert torch.equal(stability.linear.weight[5:], second.weight)
    assert torch.equal(stability.linear.bias[5:], second.bias)


def test_dkt_freezes_what_the_paper_freezes_in_each_phase():
    case = experiment("dkt")
    task = begin_task(learn_tasks(case, 1), case.config, case.stream, CPU)

    def moved_by(phase):
        before = {name: parameter.clone() for name, parameter in task.method.named_parameters()}
        fit(task, phase, Hooks())
        moved = [name for name, parameter in task.method.named_parameters() if not torch.equal(parameter, before[name])]
        parts = (
            "stem",
            "sabs",
            "gkab",
            "skab",
            "general_token",
            "task_tokens.0",
            "task_tokens.1",
            "heads.0",
            "heads.1",
        )
        return {part for part in parts if any(part in name for name in moved)}

    main = moved_by(task.method.main_phase(task))
    assert main == {"stem", "sabs", "gkab", "skab", "general_token", "task_tokens.1", "heads.1"}
    task.method.consolidate(task)
    assert moved_by(task.method.closing_phase(task)) == {"skab", "general_token", "heads.0", "heads.1"}


@needs_data
@pytest.mark.slow
def test_the_paper_presets_take_the_published_number_of_steps():
    def steps(method, **values):
        return list(steps_by_task(experiment(method, "cifar100", "paper", data=str(DATA / "cifar100"), **values)))

    assert sum(steps("lvt")) == 78_500
    assert steps("dkt") == [4500, 6503, 6503, *[6530] * 7]
    assert [count % 500 for count in steps("dkt", scenario__tasks=20)[:8]] == [0, 3, 3, 3, 3, 3, 30, 30]


@pytest.mark.parametrize(("name", "millions"), [("vit", 16.2), ("levit", 10.9 - 0.77), ("coat", 10.3), ("cct", 3.9)])
def test_the_compared_transformers_have_the_papers_sizes(name, millions):
    """LeViT's published count has two heads for ImageNet's 1,000 classes."""
    backbone = resolved("er", "cifar100", "paper", model__backbone=name).settings.model.build(32)
    assert sum(each.numel() for each in backbone.parameters()) / 1e6 == pytest.approx(millions, rel=0.025)


def test_a_timm_network_needs_no_weights_and_its_shared_layers_are_stored():
    values = {"model__backbone": "coat_lite_tiny", "model__pretrained": False, "images__size": 32}
    case = experiment("finetune", scenario__images_per_class=2, train__batch_size=4, **values)
    state = State(begin_task(State(), case.config, case.stream, CPU).method.state_dict())
    assert same_state(State.from_bytes(state.to_bytes()), state)


def test_flops_are_the_multiply_adds_of_one_image():
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 5, 3), torch.nn.Flatten(), torch.nn.Linear(5 * 6 * 6, 7))
    assert count_flops(network, 8, CPU.device) == 6 * 6 * 5 * 27 + 180 * 7


@pytest.mark.parametrize("method", ["lvt", "dkt", "dytox", "er"])
def test_the_flops_are_those_that_torch_counts(method):
    network = grown_method(experiment(method)).eval()
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 3, 16, 16))
    assert count_flops(network, 16, CPU.device) == counter.get_total_flops() // 2
