"""LVT's and DKT's paper runs on CIFAR-100, with their time and accuracy. Stop it at will: a rerun resumes.

python benchmarks/paper_on_gpu.py [--data CIFAR100] [--out DIR] [--eager]
"""

import argparse
import subprocess
import sys
from pathlib import Path

import torch

import distcl

PUBLISHED = {"lvt": ("final_accuracy", 43.51), "dkt": ("average_accuracy", 75.83)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data")
    parser.add_argument("--out", default="distcl-out/paper")
    parser.add_argument("--eager", action="store_true", help="without torch.compile and CUDA graphs")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("This needs a CUDA GPU.")
    fast = dict.fromkeys(("train.compile", "train.cuda_graphs"), not arguments.eager)
    for method, (metric, published) in PUBLISHED.items():
        out = f"{arguments.out}/{method}-{'eager' if arguments.eager else 'fast'}"
        settings = fast | {"train.save_seconds": 30}
        result = distcl.train(
            "cifar100", method=method, preset="paper", data=arguments.data, settings=settings, out=out
        )
        minutes = sum(task["seconds"] for task in result.history) / 60
        accuracy = f"{metric} {getattr(result, metric):.2f}, published {published}"
        print(f"{method} on {torch.cuda.get_device_name()}: {minutes:.1f} min, {accuracy}", flush=True)
    speed = [sys.executable, Path(__file__).with_name("speed.py"), "--methods", "lvt,dkt", "--no-search"]
    speed += [f"--set={key}={value}" for key, value in fast.items()]
    subprocess.run([*speed, *(["--data", arguments.data] if arguments.data else [])], check=True)


if __name__ == "__main__":
    main()
