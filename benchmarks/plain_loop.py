"""The baseline for LVT and DKT: their network and loss in an ordinary PyTorch loop. Prints seconds a step.

It is eager, with a DataLoader, per-sample torchvision transforms and a read of the loss each step. Its default is fp32.
New and replayed images share one forward pass, as in distcl.
"""

import itertools
import json
import os
import subprocess
import sys
import time
from functools import partial

import torch
from timm.data.auto_augment import rand_augment_transform
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from distcl.costs.dry_run import dry_run_task
from distcl.distributed.collectives import Group
from distcl.distributed.devices import local_device
from distcl.experiment.experiment import Experiment, Experiments
from distcl.experiment.resolved_config import ResolvedConfig
from distcl.methods.task import Batch


class Pictures(Dataset):
    def __init__(self, experiment: Experiment) -> None:
        augment, images = experiment.config.settings.augment, experiment.config.settings.images
        steps = [transforms.RandomCrop(images.size, augment.padding), transforms.RandomHorizontalFlip()]
        steps += [rand_augment_transform("rand-m9-mstd0.5-inc1", {})] if augment.randaugment else []
        steps += [transforms.ToTensor()]
        steps += [transforms.RandomErasing(1, (0.25, 0.25), (1, 1))] if augment.cutout else []
        self.transform = transforms.Compose([*steps, transforms.Normalize(images.mean, images.std)])
        self.stream = experiment.stream

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        return self.transform(self.stream.train.images.open(row)), self.stream.train_labels[row]


def plain_loop_seconds(config: ResolvedConfig, seconds: float, bf16: bool = False) -> float:
    """In a process of its own, which shares none of distcl's tuning."""
    command = [sys.executable, __file__, json.dumps(config.values), str(seconds), "bf16" if bf16 else "fp32"]
    return float(subprocess.check_output(command).split()[-1])


def main(values: str, seconds: float, bf16: bool) -> None:
    experiment, device = Experiments().for_test(ResolvedConfig(json.loads(values))), local_device()
    task = dry_run_task(experiment, 2, Group(device))
    method, train = task.method.train(), task.settings.train
    for network in filter(None, (method, task.teacher)):
        network.to(memory_format=torch.contiguous_format)
    phase = method.main_phase(task)
    for part in phase.frozen:
        part.requires_grad_(False)
    draws = list(itertools.islice(phase.draws, 5000))
    workers = min(8, os.cpu_count() or 0) if device.type == "cuda" else 0
    loader = DataLoader(Pictures(experiment), batch_sampler=[draw.rows for draw in draws], num_workers=workers)
    optimizer = (torch.optim.AdamW if train.optimizer == "adamw" else torch.optim.SGD)(method.parameters(), phase.lr(0))

    def features(images: torch.Tensor, network: torch.nn.Module) -> torch.Tensor:
        with torch.autocast(device.type, torch.bfloat16, bf16):
            return network(images).float()

    ends, warm_up = [], 10 if device.type == "cuda" else 1
    for draw, (images, labels) in zip(draws, loader, strict=True):
        slots, inputs = torch.tensor(draw.slots, device=device), images.to(device)
        loss = phase.loss(task, Batch(labels.to(device), slots, slots[:0], partial(features, inputs), inputs.clone))
        optimizer.zero_grad()
        loss.backward()
        if train.clip:
            torch.nn.utils.clip_grad_norm_(method.parameters(), train.clip)
        optimizer.step()
        loss.item()
        ends.append(time.perf_counter())
        if len(ends) >= warm_up + 4 and ends[-1] - ends[warm_up - 1] > seconds:
            break
    print((ends[-1] - ends[warm_up - 1]) / (len(ends) - warm_up))


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), sys.argv[3] == "bf16")
