"""LVT and DKT on this machine's GPU, in short stages, most valuable first. Stop it at will: a rerun goes on.

    python benchmarks/paper_on_gpu.py [--data CIFAR100] [--out DIR]

Each figure is printed, and stored in DIR/figures.json, as soon as it is known. Without a GPU it runs on the CPU.
The goals for an H100 are 5 minutes for LVT, 20 for DKT, and five times the speed of the plain loop.
"""

import argparse
import json
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from statistics import fmean

from torch.profiler import profile

from distcl.checks.doctor import steps, suite
from distcl.checks.runner import Check, CheckRunner, Finding
from distcl.config.keys import Values
from distcl.costs.dry_run import dry_run_task, on_noise
from distcl.costs.timing import step_timer
from distcl.distributed.collectives import Group
from distcl.distributed.devices import local_device
from distcl.experiment.resolved_config import as_layer, resolve
from distcl.files import replace_file
from distcl.scheduling.planner import Planner
from distcl.workflows.request import Request
from distcl.workflows.session import Session
from distcl.workflows.training import Train
from plain_loop import plain_loop_seconds

PUBLISHED = {"lvt": ("final_accuracy", 43.51), "dkt": ("average_accuracy", 75.83)}
METHODS = list(PUBLISHED)
PLAIN_LOOP_SECONDS = 3


class Benchmark:
    def __init__(self, options: argparse.Namespace, runner: CheckRunner) -> None:
        self.options, self.runner, self.file = options, runner, options.out / "figures.json"
        self.figures = json.loads(self.file.read_bytes()) if self.file.exists() else {}
        self.device = suite.device_type(runner)
        self.batch = steps.CPU_TIMING if self.device == "cpu" else {}

    def record(self, finding: Finding) -> None:
        self.figures[finding.check] = asdict(finding)
        replace_file(self.file, json.dumps(self.figures, indent=1).encode())
        print(finding.outcome, f"{finding.check}:", finding.reason or json.dumps(finding.facts), flush=True)

    def run(self, checks: list[Check]) -> None:
        """Those that failed are tried again."""
        for check in checks:
            if self.figures.get(check.name, {}).get("outcome") != "passed":
                self.record(self.runner.run(check))

    def fastest(self, method: str) -> Values:
        return suite.fastest(Finding(**each) for each in self.figures.values()).get(method, {"settings": {}})

    def correctness(self) -> None:
        self.run([*suite.MACHINE_CHECKS, *suite.method_checks(METHODS, self.device)])

    def speed(self) -> None:
        self.run(
            [Check(f"{each}, plain loop", partial(plain_loop, each, self.options.data, self.batch)) for each in METHODS]
        )
        for check in suite.timings(METHODS, self.device):
            if not (self.options.eager and check.facts.get("settings", {}).get("train.compile")):
                self.run([check])
        for method in METHODS:
            best, plain = self.fastest(method), self.figures[f"{method}, plain loop"]["facts"]
            if "images_a_second" in best and plain:
                ratio = plain["seconds_a_step"] * best["images_a_second"] / best["images_a_step"]
                facts = {"times_the_plain_loop": round(ratio, 2), "with": best["settings"]}
                self.record(Finding(f"{method}, fastest", "passed", None, facts))

    def profile(self) -> None:
        for method in METHODS:
            values, file = self.batch | self.fastest(method)["settings"], self.options.out / f"{method}-profile.txt"
            self.run([Check(f"{method}, profile", partial(write_profile, method, values, file))])

    def runs(self) -> None:
        self.runner.close()  # which frees the GPU
        for method, (metric, published) in PUBLISHED.items():
            name = f"{method}, {self.options.preset} run"
            # A run keeps the settings that it began with, whatever is timed later.
            settings = self.figures.get(name, {"facts": self.fastest(method)})["facts"]["settings"]
            self.record(Finding(name, "skipped", "It has begun, and is not finished.", {"settings": settings}))
            given = as_layer(settings | {"train.save_seconds": 30}, "the benchmark")
            out = self.options.out / f"{method}-{self.options.preset}"
            request = Request("cifar100", method, self.options.preset, None, given, self.options.data, out=out)
            result = Train(request).plan().run(Session(request.compute, partial(self.record_task, name)))
            facts = {"settings": settings, "minutes": sum(task["seconds"] for task in result.history) / 60}
            facts |= {metric: getattr(result, metric)} | (
                {"published": published} if self.options.preset == "paper" else {}
            )
            self.record(Finding(name, "passed", None, facts))

    def record_task(self, name: str, planner: Planner) -> None:
        scores = planner.runs[0].scores
        if scores.tasks and (task := f"{name}, task {scores.tasks}") not in self.figures:
            self.record(
                Finding(
                    task,
                    "passed",
                    None,
                    {"accuracy": fmean(scores.matrix[-1]), "seconds": scores.history[-1]["seconds"]},
                )
            )

    def other_methods(self) -> None:
        self.run(suite.method_checks([each for each in suite.STEPPING_METHODS if each not in METHODS], self.device))


STAGES = ("correctness", "speed", "profile", "runs", "other_methods")


def plain_loop(method: str, data: str | None, values: Values) -> Values:
    given = as_layer({"dataset": "cifar100", "data": data, "method.name": method} | values, "the benchmark")
    return {"seconds_a_step": plain_loop_seconds(resolve({}, given, "paper"), PLAIN_LOOP_SECONDS)}


def write_profile(method: str, values: Values, file: Path) -> Values:
    device = local_device()
    task, on_gpu = dry_run_task(on_noise(method, values), 2, Group(device)), device.type == "cuda"
    timer, count = step_timer(task, task.main_phase()), 10 if on_gpu else 1
    with profile() as profiled:
        timer(count)
    order = "self_device_time_total" if on_gpu else "self_cpu_time_total"
    replace_file(file, profiled.key_averages().table(sort_by=order, row_limit=40, max_name_column_width=90).encode())
    return {"steps": count, "file": file.name}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", help="a local copy of CIFAR-100")
    parser.add_argument("--out", type=Path, default=Path("distcl-out/paper"))
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--preset", default="paper", help="of the whole runs. smoke proves the route in minutes")
    parser.add_argument("--eager", action="store_true", help="do not time compiled steps, and so run without them")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    with CheckRunner() as runner:
        benchmark = Benchmark(options, runner)
        for stage in options.stages:
            getattr(benchmark, stage)()
    if failed := [name for name, each in benchmark.figures.items() if each["outcome"] == "failed"]:
        sys.exit(f"Failed: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
