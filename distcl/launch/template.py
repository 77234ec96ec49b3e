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
    return re.sub(r"[^a-z0-9]+", "-", f"distcl-{getpass.getuser().lower()}")[:24].rstrip("-")


class Choices(Section):
    """The patterns admit nothing that ends a quoted YAML string or that a shell expands. Providers check `bucket`."""

    kind: Literal["aws", "gcp", "kubernetes", "slurm"]
    name: str = Field(default_factory=default_cluster_name, pattern=r"^[a-z]([a-z0-9-]{0,22}[a-z0-9])?$")
    region: str | None = Field(None, pattern=r"^[a-z]+(-[a-z0-9]+)+$")
    gpu: str | None = Field(None, pattern=r"^[A-Za-z][A-Za-z0-9_.-]*$")
    max_nodes: int = Field(4, ge=1, le=1000)
    max_hours: float = Field(24, gt=0, le=MOST_HOURS)
    price: float | None = Field(None, ge=0)
    bucket: str | None = Field(None, pattern=r"^[^\x00-\x1f]+$")
    project: str | None = Field(None, pattern=r"^[a-z][a-z0-9-]+$")
    image: str | None = Field(None, pattern=r"^[a-z0-9][\w./:@-]*\w$")
    partition: str | None = Field(None, pattern=r"^\w[\w.,-]*$")
    account: str | None = Field(None, pattern=r"^\w[\w.@+-]*$")
    gpus_per_node: int | None = Field(None, ge=1, le=64)


def ray_version() -> str:
    try:
        return importlib.metadata.version("ray")
    except importlib.metadata.PackageNotFoundError as error:
        raise InputError("Clusters need Ray on this machine too: pip install 'ray[default,train,tune]'.") from error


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
