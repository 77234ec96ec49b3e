"""The baselines beside Avalanche's, on one network, stream and schedule: single steps, and then whole runs.

    python benchmarks/against_avalanche.py --data CIFAR100

It needs `pip install avalanche-lib quadprog` beside distcl. Runs are scored on 4,000 held-out images of `small`.

Steps are compared with these differences set aside, and whole runs with only iCaRL's scale and GSS's stray gradient.

- derpp: Avalanche has one batch of exemplars for both terms, so batch norm is held fixed for the comparison. It stores
  logits when a task ends. The paper's Algorithm 2 has two batches, and stores logits during training, in a reservoir.
- icarl: its loss is a mean over classes, and its teacher normalises by each batch's statistics. In Algorithm 3, the
  loss is a sum, and the teacher's output depends on the image alone.
- er: each of its passes over the memory ends with a short batch. In distcl every batch is whole.
- er-ace: its mask also hides classes not yet seen. The authors' code leaves them.
- gss: a stray gradient joins each of its steps. Exemplars stay augmented, and replayed ones are candidates again.
  distcl does none of these. What causes the gap between whole runs is untested.
"""

import argparse
import copy
import random
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.core import SupervisedPlugin
from avalanche.training import AGEM, DER, ER_ACE, GEM, GSS_greedy, ICaRL, Replay
from torch import Tensor, nn
from torchvision.transforms import v2

from distcl.checks.contract.two_workers import DoublePrecision
from distcl.config.tuned import tuned_values
from distcl.costs.dry_run import dry_run_task
from distcl.data.augment import normalise
from distcl.experiment.experiment import Experiment, Experiments
from distcl.experiment.resolved_config import as_layer
from distcl.kernels.allocator import keep_freed_memory
from distcl.methods.sampling import learning_rate
from distcl.store.folder import Folder
from distcl.store.state import State
from distcl.training.learn import begin_task
from distcl.training.step import Stepper
from distcl.workflows.request import Request
from sensitivity import CPU, final_state

CLASSES, TASKS, STEPS = 40, 10, 8
SHARED = {"scenario.images_per_class": 325, "scenario.validation": 0.308, "model.outputs": CLASSES}
# Avalanche's GEM and A-GEM keep a fixed number of each task, and its ER-ACE passes the exemplars apart.
OWN = {"agem": {"memory.per_class": 5}, "gem": {"memory.per_class": 5}, "er-ace": {"method.separate_passes": True}}
METHODS = ("er", "derpp", "icarl", "agem", "gem", "er-ace", "gss")


class Images(torch.utils.data.Dataset):
    def __init__(self, experiment: Experiment, scored: bool) -> None:
        stream = experiment.stream
        rows = np.concatenate([task.scored_rows if scored else task.train_rows for task in stream.tasks])
        split, labels = (stream.scored, stream.scored_labels) if scored else (stream.train, stream.train_labels)
        self.images = normalise(split.images.read(rows, CPU.device), experiment.config.settings.images).contiguous()
        self.targets = labels[rows].tolist()

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.images[index], self.targets[index]


def loss_scale(experiment: Experiment) -> int:
    """iCaRL's paper sums its loss over the classes, and Avalanche averages. Its rate and clipping make up for that."""
    return CLASSES if experiment.config.settings.method.name == "icarl" else 1


class Schedule(SupervisedPlugin):
    def __init__(self, experiment: Experiment) -> None:
        super().__init__()
        self.train, self.scale = experiment.config.settings.train, loss_scale(experiment)

    def before_training_epoch(self, strategy, **kwargs) -> None:
        strategy.optimizer.param_groups[0]["lr"] = self.scale * learning_rate(
            self.train, strategy.clock.train_exp_epochs
        )

    def before_backward(self, strategy, **kwargs) -> None:
        strategy.optimizer.zero_grad()  # GSS's plugin leaves the gradient of its last comparison behind

    def before_update(self, strategy, **kwargs) -> None:
        if self.train.clip:
            nn.utils.clip_grad_norm_(strategy.model.parameters(), self.train.clip / self.scale)


def avalanche(experiment: Experiment, *plugins: SupervisedPlugin):
    """Its strategy and its stream. The network starts from distcl's weights."""
    settings = experiment.config.settings
    method = begin_task(State(), experiment.config, experiment.stream, CPU).method
    method.to(memory_format=torch.contiguous_format)
    black = [-mean / std for mean, std in zip(settings.images.mean, settings.images.std, strict=True)]
    augment = v2.Compose([v2.RandomCrop(32, settings.augment.padding, fill=black), v2.RandomHorizontalFlip()])
    images = Images(experiment, scored=False)
    stream = nc_benchmark(images, images, TASKS, task_labels=False, shuffle=False, train_transform=augment).train_stream
    torch.manual_seed(settings.seed)
    random.seed(settings.seed)
    network, batch = nn.Sequential(method.backbone, method.head), settings.train.batch_size
    common = {
        "optimizer": torch.optim.SGD(network.parameters(), settings.train.lr),
        "train_mb_size": batch,
        "eval_mb_size": 128,
        "train_epochs": settings.train.epochs,
        "plugins": [Schedule(experiment), *plugins],
        "evaluator": None,
    }
    plain, size = common | {"model": network, "criterion": nn.CrossEntropyLoss()}, settings.memory.capacity(CLASSES)
    match settings.method.name:
        case "er":
            strategy = Replay(mem_size=size, **plain)
        case "derpp":
            strategy = DER(mem_size=size, alpha=settings.method.alpha, beta=settings.method.beta, **plain)
        case "agem":
            strategy = AGEM(patterns_per_exp=size // TASKS, sample_size=batch, **plain)
        case "gem":
            strategy = GEM(patterns_per_exp=size // TASKS, memory_strength=settings.method.margin, **plain)
        case "er-ace":
            strategy = ER_ACE(mem_size=size, batch_size_mem=batch, **plain)
        case "gss":
            shape = images.images.shape[1:]
            strategy = GSS_greedy(mem_size=size, mem_strength=settings.method.comparisons, input_size=shape, **plain)
        case _:
            parts = {"feature_extractor": method.backbone, "classifier": method.head}
            strategy = ICaRL(memory_size=size, buffer_transform=augment, fixed_memory=True, **parts, **common)
    return strategy, stream, network


def avalanche_score(experiment: Experiment) -> float:
    strategy, stream, _ = avalanche(experiment)
    for experience in stream:
        strategy.train(experience, pin_memory=False)
    scored = Images(experiment, scored=True)
    with torch.no_grad():
        predicted = torch.cat([strategy.model.eval()(each) for each in scored.images.split(128)]).argmax(1)
    return 100 * (predicted == torch.tensor(scored.targets)).float().mean().item()


@dataclass
class Step:
    """What went into one of Avalanche's steps, and what came out."""

    weights: dict[str, Tensor]
    passes: list[Tensor]
    """The images of each pass through the network."""
    labels: list[Tensor]
    stored_logits: Tensor | None = None
    loss: float = 0
    gradient: Tensor | None = None
    was_projected: bool = False


class Recorder(SupervisedPlugin):
    """Records the first steps of the third task."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self.steps, self.passes, self.labels = name, [], [], []

    def watch(self, strategy, network: nn.Module) -> None:
        self.network, self.trained = network, [each for each in network.parameters() if each.requires_grad]
        if self.name in ("agem", "gem"):  # their plugins pass the exemplars themselves, before each step
            network.register_forward_pre_hook(lambda _, inputs: self.passes.append(inputs[0]))
            strategy._criterion.register_forward_pre_hook(lambda _, inputs: self.labels.append(inputs[1]))

    def before_forward(self, strategy, **kwargs) -> None:
        if strategy.clock.train_exp_counter < 2:
            return
        # The two differences in batch norm that the manual names.
        if self.name == "derpp":
            strategy.model.eval()
        if self.name == "icarl":
            strategy._criterion.old_model.feature_extractor.eval()

    def before_backward(self, strategy, **kwargs) -> None:
        if strategy.clock.train_exp_counter == 2:
            own = torch.autograd.grad(strategy.loss, self.trained, retain_graph=True)
            self.own_gradient = torch.cat([each.flatten() for each in own])
            if self.name == "er-ace":
                self.passes, self.labels = [strategy.mb_buffer_x, strategy.mb_x], [strategy.mb_buffer_y, strategy.mb_y]

    def before_update(self, strategy, **kwargs) -> None:
        if strategy.clock.train_exp_counter == 2:
            gradient = torch.cat([each.grad.flatten() for each in self.trained])
            step = Step(
                copy.deepcopy(self.network.state_dict()),
                self.passes or [strategy.mb_x],
                self.labels or [strategy.mb_y],
                getattr(strategy, "batch_logits", None),
                strategy.loss.item(),
                gradient,
                not torch.allclose(gradient, self.own_gradient),
            )
            self.steps.append(step)
        self.passes, self.labels = [], []


def our_step(experiment: Experiment, step: Step, teacher: dict[str, Tensor]) -> tuple[float, Tensor]:
    """distcl's loss and gradient from the same weights and images, through its own training step."""
    name, size = experiment.config.settings.method.name, experiment.config.settings.train.batch_size
    task = dry_run_task(experiment, 3, CPU)
    network = nn.Sequential(task.method.backbone, task.method.head)
    network.load_state_dict(step.weights)
    if task.teacher:
        nn.Sequential(task.teacher.backbone, task.teacher.head).load_state_dict(teacher)
    # distcl puts the new images first.
    images, labels = (torch.cat([each[-1], *each[:-1]]) for each in (step.passes, step.labels))
    phase, slots = task.main_phase(), torch.arange(0 if name == "icarl" else len(labels) - size)
    if name == "derpp":  # Avalanche's one batch of exemplars, which comes first, serves as both of distcl's
        images, labels = (torch.cat([each[size:], each[:size], each[:size]]) for each in (images, labels))
        task.memory.write_logits(slots, step.stored_logits)
        phase, slots = replace(phase, in_eval_mode=[network]), slots.repeat(2)
    if name == "er-ace":  # Avalanche also masks the classes that have not been seen yet
        task.method.highest_label.fill_(CLASSES)
    trained = [each for each in network.parameters() if each.requires_grad]
    before = nn.utils.parameters_to_vector(each.contiguous() for each in trained)
    loss = Stepper(phase, task)((images, labels, slots, slots[:0]), lr=1)
    gradient = before - nn.utils.parameters_to_vector(each.contiguous() for each in trained)
    return loss.item() / loss_scale(experiment), gradient.detach() / loss_scale(experiment)


def compare_steps(experiment: Experiment) -> str:
    recorder = Recorder(experiment.config.settings.method.name)
    strategy, stream, network = avalanche(experiment, recorder)
    recorder.watch(strategy, network)
    strategy.train(stream[:2], pin_memory=False)
    teacher = copy.deepcopy(network.state_dict())
    strategy.train(stream[2], pin_memory=False, drop_last=True)  # distcl has no short batches
    size = experiment.config.settings.train.batch_size
    whole_batches = [step for step in recorder.steps if len(step.labels[-1]) % size == 0]  # GSS ignores drop_last
    steps, losses, gradients = whole_batches[:STEPS], [], []
    for step in steps:
        loss, gradient = our_step(experiment, step, teacher)
        losses.append(abs(loss / step.loss - 1))
        gradients.append(((gradient - step.gradient).norm() / step.gradient.norm()).item())
    projected = sum(step.was_projected for step in steps)
    return f"{len(steps)} steps, {projected} projected: loss {max(losses):.0e}, gradient {max(gradients):.0e} apart"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data")
    parser.add_argument("--methods", default=",".join(METHODS))
    parser.add_argument("--seeds", default="0,1,2", help="of the whole runs. Empty: only compare steps")
    parser.add_argument("--store", default="sensitivity")
    options = parser.parse_args()
    torch.set_num_threads(1)
    keep_freed_memory()
    experiments = Experiments()

    def experiment(method: str, **values: object) -> Experiment:
        given = as_layer(SHARED | OWN.get(method, {}) | values, "the benchmark")
        config = f"{method}-untuned" if tuned_values(method, "small", "cifar100") else None  # Avalanche has no Muon
        return experiments.for_search(Request("cifar100", method, "small", config, given, options.data).resolve())

    for method in options.methods.split(","):
        one_epoch = {"train.epochs": 1, "train.milestones": [], "train.clip": 0, "train.lr": 0.03}
        case = experiment(method, **one_epoch)
        with DoublePrecision():  # in fp32, rounding moves some inputs across a ReLU's kink
            print(f"{method}: {compare_steps(case)}", flush=True)
        if cases := [experiment(method, seed=int(seed)) for seed in options.seeds.split(",") if seed]:
            ours = [fmean(final_state(case, Folder(options.store)).scores.matrix[-1]) for case in cases]
            for side, scores in (("distcl", ours), ("Avalanche", [avalanche_score(case) for case in cases])):
                print(
                    f"{method}, {side}: {fmean(scores):.1f} ({', '.join(f'{each:.1f}' for each in scores)})", flush=True
                )


if __name__ == "__main__":
    main()
