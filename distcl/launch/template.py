<<<<<<< Updated upstream
"""Fills a shipped cluster template with the user's choices and this machine's versions."""

import getpass
import importlib.metadata
import json
import math
import os
import re
import shlex
import sys
from typing import Literal

from pydantic import Field

from distcl.config.settings import Section
from distcl.config.shipped import shipped_folder
from distcl.errors import InputError, suggestion
from distcl.launch.cluster_file import DEFAULT_HOURS, MOST_HOURS
from distcl.launch.gpu_names import node_affinity, slurm_type

Kind = Literal["aws", "gcp", "kubernetes", "slurm"]
PYTHON_TAG = f"py{sys.version_info.major}{sys.version_info.minor}"

# For each GPU: the smallest machine with room for a trial, its CPUs and its GPUs.
MACHINES = {
    "aws": {
        "T4": ("g4dn.2xlarge", 8, 1),
        "A10G": ("g5.2xlarge", 8, 1),
        "L4": ("g6.2xlarge", 8, 1),
        "L40S": ("g6e.2xlarge", 8, 1),
        "A100": ("p4d.24xlarge", 96, 8),
        "H100": ("p5.48xlarge", 192, 8),
    },
    "gcp": {"L4": ("g2-standard-8", 8, 1), "A100": ("a2-highgpu-1g", 12, 1), "H100": ("a3-highgpu-8g", 208, 8)},
}
_APPLIES_TO = {"region": ("aws", "gcp"), "project": ("gcp",), "image": ("aws", "gcp", "kubernetes")}


def default_cluster_name() -> str:
    """With the user's name, so that colleagues who share an account get different clusters."""
=======
"""The options of `distcl cluster init`, and the rendering of a provider's template with them."""

import getpass
import importlib.metadata
import math
import re
import sys
from pathlib import Path
from typing import Literal

import jinja2
from pydantic import Field

from distcl.config.settings import Section
from distcl.errors import InputError

PYTHON_TAG = f"py{sys.version_info.major}{sys.version_info.minor}"
MOST_HOURS = 120 * 24
"""Google's limit on a machine's termination time."""


def default_cluster_name() -> str:
    """It includes the user's name, so that colleagues who share an account get different clusters."""
>>>>>>> Stashed changes
    return re.sub(r"[^a-z0-9]+", "-", f"distcl-{getpass.getuser().lower()}")[:24].rstrip("-")


class Choices(Section):
<<<<<<< Updated upstream
    """The patterns also keep each value from meaning anything to YAML or a shell."""

    kind: Kind
=======
    """The patterns admit nothing that ends a quoted YAML string or that a shell expands. Providers check `bucket`."""

    kind: Literal["aws", "gcp", "kubernetes", "slurm"]
>>>>>>> Stashed changes
    name: str = Field(default_factory=default_cluster_name, pattern=r"^[a-z]([a-z0-9-]{0,22}[a-z0-9])?$")
    region: str | None = Field(None, pattern=r"^[a-z]+(-[a-z0-9]+)+$")
    gpu: str | None = Field(None, pattern=r"^[A-Za-z][A-Za-z0-9_.-]*$")
    max_nodes: int = Field(4, ge=1, le=1000)
<<<<<<< Updated upstream
    max_hours: float = Field(DEFAULT_HOURS, gt=0, le=MOST_HOURS)
=======
    max_hours: float = Field(24, gt=0, le=MOST_HOURS)
>>>>>>> Stashed changes
    price: float | None = Field(None, ge=0)
    bucket: str | None = Field(None, pattern=r"^[^\x00-\x1f]+$")
    project: str | None = Field(None, pattern=r"^[a-z][a-z0-9-]+$")
    image: str | None = Field(None, pattern=r"^[a-z0-9][\w./:@-]*\w$")


def ray_version() -> str:
    try:
        return importlib.metadata.version("ray")
    except importlib.metadata.PackageNotFoundError as error:
        raise InputError("Clusters need Ray on this machine too: pip install 'ray[default,train,tune]'.") from error


<<<<<<< Updated upstream
def pinned_requirements() -> list[str]:
    """distcl's dependencies at the versions installed here."""
    pins = []
    for requirement in importlib.metadata.requires("distcl") or []:
        if "extra ==" not in requirement and (match := re.match(r"([\w.-]+)(\[.*\])?", requirement)):
            pins.append(f"{match[0]}=={importlib.metadata.version(match[1]).partition('+')[0]}")
    return pins


def default_file_name(kind: str) -> str:
    return "cluster.sh" if kind == "slurm" else "cluster.yaml"


def fill_template(choices: Choices) -> str:
    kind = choices.kind
    for option, kinds in _APPLIES_TO.items():
        if getattr(choices, option) and kind not in kinds:
            raise InputError(f"--{option} has no meaning for {kind}.")
    changes = {"distcl-cluster": choices.name, "2.61.0": ray_version(), "py311": PYTHON_TAG}
    changes |= {key + "4": f"{key}{choices.max_nodes}" for key in ("max_workers: ", "maxReplicas: ", "--nodes=")}
    minutes = math.ceil(60 * choices.max_hours)
    changes["max_hours: 24"] = f"max_hours: {choices.max_hours:g}"
    changes["activeDeadlineSeconds: 86400"] = f"activeDeadlineSeconds: {60 * minutes}"
    changes["--time=24:00:00"] = f"--time={minutes // 60}:{minutes % 60:02}:00"
    if choices.price is not None:
        changes["price: unknown"] = f'price: "{choices.price:g}"'  # quoted, since an annotation must be text
    changes |= _cloud_changes(choices) if kind in MACHINES else {}
    if choices.bucket:
        placeholders = ("s3://CHANGE-ME-BUCKET/distcl", "gs://CHANGE-ME-BUCKET/distcl", "CHANGE-ME-BUCKET")
        changes |= dict.fromkeys(placeholders, _results(choices))
    if choices.image:
        changes["CHANGE-ME-IMAGE"] = choices.image
    if choices.gpu and kind == "slurm":
        changes["--gpus-per-node=1"] = f"--gpus-per-node={slurm_type(choices.gpu)}:1"
    elif choices.gpu:
        changes["affinity: {}"] = f"affinity: {json.dumps(node_affinity(choices.gpu))}"
    template = (shipped_folder("clusters") / f"{kind}.{'sh' if kind == 'slurm' else 'yaml'}").read_text()
    # In one pass, so that no choice is mistaken for a part of the template.
    pattern = "|".join(map(re.escape, sorted(changes, key=len, reverse=True)))
    return re.sub(pattern, lambda match: changes[match[0]], template)


def _cloud_changes(choices: Choices) -> dict[str, str]:
    machines, gpu = MACHINES[choices.kind], (choices.gpu or "L4").upper()
    if gpu not in machines:
        raise InputError(f"No {choices.kind} machine is known for the GPU {gpu}. {suggestion(gpu, machines)}")
    machine, cpus, gpus = machines[gpu]
    changes = {machines["L4"][0]: machine, "{CPU: 8, GPU: 1}": f"{{CPU: {cpus}, GPU: {gpus}}}"}
    changes["CHANGE-ME-REQUIREMENTS"] = shlex.join(pinned_requirements())
    if choices.image:
        changes |= {f"rayproject/ray:2.61.0-py311-{variant}": choices.image for variant in ("cpu", "gpu")}
    if choices.project:
        changes["CHANGE-ME-PROJECT"] = choices.project
    if choices.region and choices.kind == "aws":
        changes["us-west-2"] = choices.region
    elif choices.region:
        is_zone = choices.region[-2] == "-"
        changes["us-central1"] = choices.region[:-2] if is_zone else choices.region
        changes["us-central1-a"] = choices.region if is_zone else f"{choices.region}-b"  # some regions have no zone a
    return changes


def _results(choices: Choices) -> str:
    location = choices.bucket or ""
    if choices.kind == "slurm" and "://" not in location:
        return os.path.abspath(os.path.expanduser(location))
    own = "gs" if choices.kind == "gcp" else "s3"
    location = location if "://" in location else f"{own}://{location}"
    match = re.fullmatch(r"(s3|gs)://[a-z0-9][a-z0-9._-]+(/[\w./-]*)?(\?[\w.:=&%-]*\w)?", location)
    if not match or (choices.kind in MACHINES and match[1] != own):
        raise InputError(f"--bucket takes a bucket's name or {own}://BUCKET/PATH, not {choices.bucket}.")
    return location.rstrip("/") if match[2] or match[3] else f"{location}/distcl"
=======
def bucket_uri(bucket: str | None, *schemes: str) -> str:
    """The URI for results, from the --bucket option. A bare name gets the first scheme."""
    if bucket is None:
        return f"{schemes[0]}://CHANGE-ME-BUCKET/distcl"
    uri = bucket if "://" in bucket else f"{schemes[0]}://{bucket}"
    match = re.fullmatch(r"(\w+)://[a-z0-9][a-z0-9._-]+(/[\w./-]*)?(\?[\w.:=&%-]*\w)?", uri)
    if not match or match[1] not in schemes:
        raise InputError(f"--bucket takes a bucket's name or {schemes[0]}://BUCKET/PATH, not {bucket}.")
    return uri.rstrip("/") if match[2] or match[3] else f"{uri}/distcl"


def render(template: str, choices: Choices, **values: object) -> str:
    """Renders a template of providers/ with `values`, and with those that every template has."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("providers")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        comment_start_string="{##",  # bash writes an array's length with {#
    )
    return environment.get_template(template).render(
        values,
        name=choices.name,
        max_nodes=choices.max_nodes,
        max_hours=f"{choices.max_hours:g}",
        max_minutes=math.ceil(60 * choices.max_hours),
        price="unknown" if choices.price is None else f'"{choices.price:g}"',  # an annotation must be text
        ray_version=ray_version(),
        ray_image=f"rayproject/ray:{ray_version()}-{PYTHON_TAG}",
    )
>>>>>>> Stashed changes
