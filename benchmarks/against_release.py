"""Start-up, and whole runs of LVT, beside those of another checkout. Each round of a run has its own seed.

    git worktree add ../release b5adfb4
    python benchmarks/against_release.py CIFAR100 ../release

This checkout trains the settings that the other one prints for its preset, and then, for `small`, its own preset.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import fmean, median

from PIL import Image

from commands import ROOT, distcl, speed_up, timed

FRESH = ["--out=results", "--overwrite"]


def row(name: str, theirs: list[float], ours: list[float], remark: str = "") -> None:
    print(f"| {name} | {median(theirs):.1f} | {median(ours):.1f} | {speed_up(theirs, ours)} | {remark} |", flush=True)


def start_up(release: Path, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as theirs, tempfile.TemporaryDirectory() as ours:
        for folder, checkout in (sides := [(theirs, release), (ours, ROOT)]):  # which also fills the caches
            Path(folder, "space.yaml").write_text("train.lr: [0.1]")
            Image.new("RGB", (32, 32)).save(Path(folder, "image.png"))
            distcl(["train", "digits", "--preset=smoke", "--out=run"], folder, checkout)
        search = ["tune", "digits", "--preset=smoke", "--space=space.yaml", "--no-verdict", *FRESH]
        times = [[distcl(search, *side)[0] for side in sides] for _ in range(rounds)]
        row("A search of one smoke trial", *map(list, zip(*times, strict=True)))
        predict = ["predict", "run", "image.png"]
        times = [
            [distcl(predict, *side)[0] for side in sides] + [timed(["-c", "import torch"], ours)[0]]
            for _ in range(rounds)
        ]
        before, now, of_torch = map(list, zip(*times, strict=True))
        row("predict of one image", before, now, f"{speed_up(now, of_torch)} times Python with `import torch`")


def whole_runs(preset: str, data: Path, release: Path, rounds: int) -> None:
    named = ["cifar100", "--data", data.resolve(), "--preset", preset]
    with tempfile.TemporaryDirectory() as theirs, tempfile.TemporaryDirectory() as ours:
        for side in ((theirs, release), (ours, ROOT)):
            timed(["-m", "distcl", "fetch", *named], *side)
        settings = timed(["-m", "distcl", "train", *named, "--dry-run", "--no-estimate"], theirs, release)[1]
        Path(ours, "same.yaml").write_text(settings)
        sides = {"theirs": (named, theirs, release), "the same settings": (["--config=same.yaml"], ours, ROOT)}
        sides |= {"today's preset": (named, ours, ROOT)} if preset == "small" else {}
        runs: dict[str, list[tuple[float, dict]]] = {name: [] for name in sides}
        for seed in range(rounds):
            for name, (options, *place) in sides.items():
                runs[name].append(distcl(["train", *options, "--seed", seed, *FRESH], *place))
    seconds = {name: [each for each, _ in found] for name, found in runs.items()}
    accuracy = {name: fmean(result["final_accuracy"] for _, result in found) for name, found in runs.items()}
    for name in list(sides)[1:]:
        row(
            f"{preset}, {name}",
            seconds["theirs"],
            seconds[name],
            f"accuracy {accuracy['theirs']:.2f}, then {accuracy[name]:.2f}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a local copy of CIFAR-100")
    parser.add_argument("release", type=Path, help="the other checkout")
    parser.add_argument("--parts", default="start-up,small,medium")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print("| Command | Release, s | Now | Ratio | |")
    for part in arguments.parts.split(","):
        if part == "start-up":
            start_up(arguments.release, arguments.rounds)
        else:
            whole_runs(part, arguments.data, arguments.release, arguments.rounds)


if __name__ == "__main__":
    main()
