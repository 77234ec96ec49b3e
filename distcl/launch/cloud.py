"""What AWS and GCP share: machines that Ray's cluster launcher starts, and that stay between jobs."""

import importlib.metadata
import json
import re
import shlex
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import jsonschema
from platformdirs import user_cache_path

from distcl.cluster.compute import nodes_allowed_by
from distcl.cluster.ray_internals import launcher_schema
from distcl.errors import NOTES, DistclError, InputError, suggestion
from distcl.files import replace_file
from distcl.launch.bundle import Bundle
from distcl.launch.cluster_file import ClusterFile, as_number, dig
from distcl.launch.machines import ENDS_TAG, OWNER_TAG, Machine, life_left, other_owner, running_machines, this_user
from distcl.launch.provider import GPU_GIB, UPGRADE_STEP, Limits, Provider, time_limit_problems
from distcl.launch.ray_jobs import TunnelledJobs
from distcl.launch.submit import POLL_SECONDS, Running
from distcl.launch.teardown import TEARDOWN_READY
from distcl.launch.template import Choices
from distcl.launch.tools import LAUNCHER_TOOLS, Step, capture, require_tools, run_step

SILENT_HEAD_SECONDS = 90
"""How long a head that no longer answers gets to end the cluster by itself."""

Config = dict[str, Any]


class MachineType(NamedTuple):
    name: str
    cpus: int
    gpus: int
    gib: float | None = None
    """Of each GPU, if that card is also made with more."""


class Cloud(Provider, TunnelledJobs):
    results_key = "metadata.results"
    shared_storage = ("s3://", "gs://")
    outlives_jobs = True
    machine_types: ClassVar[dict[str, MachineType]]
    """For each GPU, the smallest machine with room for a trial."""
    client_module: ClassVar[str]
    client_packages: ClassVar[str]
    provider_keys: ClassVar[tuple[str, ...]]
    """The keys that the file's `provider` section must have."""
    type_key: ClassVar[str]
    """The key of a `node_config` that names the type of machine."""
    identity_key: ClassVar[str]
    """The key of a `node_config` that gives a machine its permissions."""

    def __init__(self, file: ClusterFile) -> None:
        Provider.__init__(self, file)
        TunnelledJobs.__init__(self, file)
        self.max_hours = as_number(dig(file.document, "metadata", "max_hours"))
        self._ends_itself = False

    @abstractmethod
    def credentials_check(self) -> Step: ...

    @abstractmethod
    def preparation(self) -> list[Step]:
        """What must be checked or created in the account before `ray up`."""

    @abstractmethod
    def adapt_config(self, config: Config, tags: dict[str, str], ends: int) -> None:
        """Edits a copy of the file, so that every machine has the tags and is deleted at the time `ends`."""

    @abstractmethod
    def is_spot(self, node_config: Config) -> bool: ...

    @classmethod
    def template_values(cls, choices: Choices) -> dict[str, object]:
        """Those that both clouds' templates have."""
        gpu, known = (choices.gpu or "L4").upper(), cls.machine_types
        if gpu not in known:
            raise InputError(f"No {choices.kind} machine is known for the GPU {gpu}. {suggestion(gpu, known)}")
        return {"machine": known[gpu], "image": choices.image, "requirements": shlex.join(_pinned_requirements())}

    def problems(self) -> Iterator[str]:
        yield from super().problems()
        config = self.file.document
        if errors := list(jsonschema.Draft7Validator(launcher_schema()).iter_errors(config)):
            yield from (f"{'.'.join(map(str, error.path)) or 'top level'}: {error.message}" for error in errors)
            return
        yield from time_limit_problems("metadata.max_hours", dig(config, "metadata", "max_hours"))
        if dig(config, "docker", "worker_image") and not dig(config, "docker", "image"):
            yield f"docker.image is missing, so Ray's autoscaler would fail on every worker. {UPGRADE_STEP}"
        nodes, head = config.get("available_node_types", {}), config.get("head_node_type")
        if head not in nodes:
            yield f"head_node_type is {head}, which available_node_types lacks."
        if config.get("auth_mode") != "token":
            yield "auth_mode must be token."
        workers = {name: node for name, node in nodes.items() if name != head}
        if config.get("max_workers", 0) < 1 or not any(node.get("max_workers", 1) for node in workers.values()):
            yield "max_workers allows no worker."
        if sum(node.get("min_workers", 0) for node in workers.values()) > config.get("max_workers", 0):
            yield "the node types' min_workers add up to more than max_workers."
        for name, node in nodes.items():
            if not dig(node, "node_config", self.type_key):
                yield f"the node type {name} has no {self.type_key}."
            if name != head and not dig(node, "node_config", self.identity_key):
                yield f"the node type {name} has no {self.identity_key}, so it cannot reach the results bucket."
        yield from (f"provider.{key} is missing." for key in self.provider_keys if not config["provider"].get(key))

    def limits(self) -> Limits:
        document, lines = self.file.document, []
        limit = document["max_workers"]
        for name, node in document["available_node_types"].items():
            config, is_head = node["node_config"], name == document["head_node_type"]
            if is_head:
                lines.append(f"1 {config[self.type_key]} head, which costs money until the cluster ends")
            if count := min(limit, node.get("max_workers", 0 if is_head else limit)):
                gpus = dig(node, "resources", "GPU") or 0
                market = "spot" if self.is_spot(config) else "on-demand"
                lines.append(f"up to {count} {market} {config[self.type_key]} workers, {count * gpus} GPUs in all")
        lines.append(f"for at most {self.max_hours:g} h")
        _, *workers = nodes_allowed_by(document)
        return Limits(lines, len(workers), sum(node.get("GPU", 0) for node in workers), self.max_hours)

    def gpus(self) -> list[tuple[str, float]]:
        used = {node["node_config"][self.type_key] for node in self.file.document["available_node_types"].values()}
        return [(gpu, each.gib or GPU_GIB[gpu]) for gpu, each in self.machine_types.items() if each.name in used]

    def write_launcher_config(self) -> Path:
        """Writes what `ray up` is given: the user's file, with an owner and a time of ending on every machine.

        All get the same time, so that a late worker does not outlive its head. The file stays, as Ray's hints name it.
        """
        config, ends = self.file.editable(), round(time.time() + 3600 * self.max_hours)
        self.adapt_config(config, {OWNER_TAG: this_user(), ENDS_TAG: str(ends)}, ends)
        folder = user_cache_path("distcl") / "clusters"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # a launcher file may hold credentials
        path = folder / (re.sub(r"[^\w-]", "_", f"{self.file.kind}-{self.name}") + ".yaml")
        replace_file(path, json.dumps(config, indent=2).encode())
        return path

    def up_steps(self) -> list[Step]:
        launch = Step(["ray", "up", "--yes", "--disable-usage-stats", str(self.write_launcher_config())])
        return [self.credentials_check(), *self.preparation(), launch]

    def down_steps(self) -> list[Step]:
        return [self.credentials_check(), Step(["ray", "down", "--yes", self.path])]

    def up(self, confirm: Callable[[], None]) -> None:
        """Leaves a cluster that is running as it is, since `ray up` would restart Ray and so kill its jobs."""
        self._require_tools()
        confirm()
        steps = self.up_steps()
        for check in (step for step in steps if step.advice):
            run_step(check)
        if not (machines := self._machines()):
            return self._launch([step for step in steps if not step.advice])
        if owner := other_owner(machines):
            raise InputError(
                f"{owner} already has a cluster called {self.name} here. Write a file of your own, with "
                "`distcl cluster init --name`."
            )
        if not (machines[0].is_head and machines[0].is_ready):
            raise InputError(f"{self.name} is still starting, or has no working head. {self._still_running(machines)}")
        NOTES.warning(f"{self.name} is up already, and {life_left(machines)}. No change to its file was applied.")

    def _launch(self, steps: list[Step]) -> None:
        try:
            for step in steps:
                run_step(step)
        except (DistclError, KeyboardInterrupt):
            try:
                if (machines := self._machines()) and not other_owner(machines):
                    NOTES.warning(f"{self.name} did not start, so its head is being ended.")
                    self._end_machines()
            except DistclError as error:  # the first error follows
                NOTES.warning(f"Its head may still be running: see `distcl cluster status`. {error}")
            raise
        NOTES.warning(f"The head is up. The cluster {life_left(self._machines())}.")

    def down(self, confirm: Callable[[str | None], None]) -> None:
        self._require_tools()
        run_step(self.credentials_check())
        confirm(other_owner(self._machines()))
        self._end_machines()

    def _end_machines(self) -> None:
        """Fails unless the cloud then lists no machine, whatever the exit status of `ray down`."""
        if self._machines():
            done = capture(self.down_steps()[-1].command)
            if machines := self._machines():
                cause = " ".join((done.stdout + done.stderr).split())[-300:]
                raise DistclError(f"`ray down` failed ({cause}). {self._still_running(machines)}")
        NOTES.warning(f"No machine of {self.name} is running.")

    def start(self, bundle: Bundle) -> str:
        """With `--down`, this returns only once the head is set to end the cluster, so the laptop may then close."""
        if not (machines := self._machines()):
            raise InputError(f"{self.name} is not running. Start it with `distcl cluster up`.")
        NOTES.warning(f"{self.name} {life_left(machines)}.")
        job = super().start(bundle)
        while bundle.tear_down and not self._ends_itself:
            time.sleep(POLL_SECONDS)
            snapshot = self.poll(job)
            self._ends_itself = TEARDOWN_READY in snapshot.log
            if snapshot.ending and not self._ends_itself:
                raise DistclError(f"The job {job} did not begin. {snapshot.log.strip()[-500:] or snapshot.ending}")
        return job

    def running(self) -> list[Running]:
        machines, found = self._machines(), []
        for each in machines:
            config = dig(self.file.document, "available_node_types", each.node_type, "node_config")
            kind = f"{dig(config, self.type_key) or each.node_type} {'head' if each.is_head else 'worker'}"
            found.append(Running(each.id, kind, "ready" if each.is_ready else each.state, each.owner, each.ends))
        try:
            return found + (super().running() if machines and machines[0].is_head and machines[0].is_ready else [])
        except DistclError as error:
            NOTES.warning(f"Its jobs are not listed. {error}")
            return found

    def down_after_job(self) -> None:
        """The head would do this too. Doing it from here is quicker, and shows that it worked."""
        deadline = time.monotonic() + SILENT_HEAD_SECONDS * self._ends_itself
        while (machines := self._machines()) and machines[0].is_head:
            with suppress(DistclError):
                if not (jobs := super().running()):
                    break
                then = "It will end itself after them." if self._ends_itself else self._still_running(machines)
                return NOTES.warning(f"{self.name} still has jobs: {', '.join(job.name for job in jobs)}. {then}")
            # A head that does not answer may still be running jobs, even a colleague's.
            if time.monotonic() > deadline:
                raise DistclError(f"The head does not say whether it has jobs. {self._still_running(machines)}")
            time.sleep(POLL_SECONDS)
        self.close()
        self._end_machines()

    def _require_tools(self) -> None:
        """Ray's launcher would find one missing only after it has started a machine."""
        require_tools(*LAUNCHER_TOOLS, self.credentials_check().command[0])

    def _machines(self) -> list[Machine]:
        if find_spec(self.client_module) is None:
            raise InputError(f"Ray's {self.file.kind} launcher needs more packages: pip install {self.client_packages}")
        return running_machines(self.file.document)

    def _still_running(self, machines: list[Machine]) -> str:
        command = shlex.join(["distcl", "cluster", "down", str(self.file.path)])
        return f"The cluster still costs money, and {life_left(machines)}. End it now with: {command}"


def _pinned_requirements() -> list[str]:
    """distcl's dependencies at the versions installed here."""
    pins = []
    for requirement in importlib.metadata.requires("distcl") or []:
        if "extra ==" not in requirement and (match := re.match(r"([\w.-]+)(\[.*\])?", requirement)):
            pins.append(f"{match[0]}=={importlib.metadata.version(match[1]).partition('+')[0]}")
    return pins
