"""Times Avalanche's Replay or DER on task 2, in an environment of its own. Prints seconds a step."""

import sys
import time

import numpy as np
import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.core import SupervisedPlugin
from avalanche.models import SlimResNet18
from avalanche.training import DER, Replay
from PIL import Image
from torchvision import transforms


class Pictures(torch.utils.data.Dataset):
    def __init__(self, path: str) -> None:
        arrays = np.load(path)
        self.pixels, self.targets = arrays["pixels"], arrays["labels"].tolist()

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> tuple[Image.Image, int]:
        return Image.fromarray(self.pixels[index]), self.targets[index]


class Stopwatch(SupervisedPlugin):
    """Skips most of task 1, and ends the process once task 2 has been timed."""

    def __init__(self, images: int, seconds: float) -> None:
        super().__init__()
        self.images, self.seconds, self.ends = images, seconds, []

    def after_training_iteration(self, strategy, **kwargs) -> None:
        if strategy.experience.current_experience == 0:
            return strategy.stop_training()
        assert len(strategy.mb_x) == self.images, "the batches differ"
        strategy.loss.item()
        self.ends.append(time.perf_counter())
        if len(self.ends) > 4 and self.ends[-1] - self.ends[0] > self.seconds:
            print((self.ends[-1] - self.ends[0]) / (len(self.ends) - 1))
            sys.exit()


def main(method: str, path: str, width: int, new: int, replayed: int, seconds: float, bf16: bool) -> None:
    crop_and_flip = [transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip()]
    transform = transforms.Compose([*crop_and_flip, transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.27] * 3)])
    pictures = Pictures(path)
    tasks = nc_benchmark(
        pictures, pictures, 2, task_labels=False, shuffle=False, train_transform=transform, eval_transform=transform
    )
    model = SlimResNet18(tasks.n_classes, nf=width)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if bf16:
        forward = torch.autocast(device, torch.bfloat16)(model.forward)
        model.forward = lambda images: forward(images).float()
    common = {
        "model": model,
        "optimizer": torch.optim.SGD(model.parameters(), 0.1),
        "criterion": torch.nn.CrossEntropyLoss(),
        "mem_size": 500,
        "train_mb_size": new,
        "train_epochs": 1000,
        "device": device,
        "plugins": [Stopwatch(new + replayed, seconds)],
        "evaluator": None,
    }
    strategy = Replay(**common) if method == "er" else DER(batch_size_mem=replayed, **common)
    for experience in tasks.train_stream:
        strategy.train(experience, drop_last=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:6]), float(sys.argv[6]), sys.argv[7] == "bf16")
