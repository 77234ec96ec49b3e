"""The kinds of cluster. Each has a module, and a template of its cluster file."""

from pathlib import Path

from distcl.errors import InputError
from distcl.launch.cluster_file import ClusterFile
from distcl.launch.provider import Provider
from distcl.launch.providers.aws import Aws
from distcl.launch.providers.gcp import Gcp
from distcl.launch.providers.kubernetes import Kubernetes
from distcl.launch.providers.slurm import Slurm
from distcl.launch.template import Choices

PROVIDERS: dict[str, type[Provider]] = {"aws": Aws, "gcp": Gcp, "kubernetes": Kubernetes, "slurm": Slurm}


def new_cluster_file(choices: Choices) -> str:
    provider = PROVIDERS[choices.kind]
    for option in ("region", "project", "image", "partition", "account", "gpus_per_node"):
        if getattr(choices, option) and option not in provider.init_options:
            raise InputError(f"--{option.replace('_', '-')} has no meaning for {choices.kind}.")
    return provider.fill_template(choices)


def open_cluster(path: Path) -> Provider:
    """The file is not validated, so that a flawed or outdated one can still list and end its cluster."""
    file = ClusterFile.read(path)
    if not file.name:
        raise InputError(f"{path} does not name its cluster.")
    return PROVIDERS[file.kind](file)
