"""From a GPU's short name, such as L4, to what Kubernetes and SLURM call it."""

import re
import subprocess
from contextlib import suppress

from distcl.config.keys import Values
from distcl.errors import DistclError, InputError
from distcl.launch.tools import capture

PRODUCT_LABEL, GKE_LABEL = "nvidia.com/gpu.product", "cloud.google.com/gke-accelerator"
# The values of those two labels. NVIDIA's GPU Feature Discovery sets the first.
NODE_LABELS = {
    "T4": (["Tesla-T4"], ["nvidia-tesla-t4"]),
    "A10G": (["NVIDIA-A10G"], []),
    "L4": (["NVIDIA-L4"], ["nvidia-l4"]),
    "L40S": (["NVIDIA-L40S"], []),
    "A100": (
        ["NVIDIA-A100-SXM4-40GB", "NVIDIA-A100-SXM4-80GB", "NVIDIA-A100-PCIE-40GB", "NVIDIA-A100-80GB-PCIe"],
        ["nvidia-tesla-a100", "nvidia-a100-80gb"],
    ),
    "H100": (["NVIDIA-H100-80GB-HBM3", "NVIDIA-H100-PCIe", "NVIDIA-H100-NVL"], ["nvidia-h100-80gb"]),
}


def node_affinity(gpu: str) -> Values:
    """Admits a node that has either label. Any other name is taken as a whole product label."""
    labels = zip((PRODUCT_LABEL, GKE_LABEL), NODE_LABELS.get(gpu.upper(), ([gpu], [])), strict=True)
    terms = [
        {"matchExpressions": [{"key": key, "operator": "In", "values": values}]} for key, values in labels if values
    ]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


def slurm_type(gpu: str) -> str:
    """Each site names its own types, and case matters. Where SLURM cannot be asked, lower case is the custom."""
    known = _slurm_types()
    if not known:
        return gpu.lower()
    same = [name for name in known if name.lower() == gpu.lower()]
    matches = (
        [gpu] if gpu in known else same or [name for name in known if gpu.lower() in re.split("[_-]", name.lower())]
    )
    if len(matches) != 1:
        raise InputError(f"--gpu {gpu} must name one of this SLURM cluster's types: {', '.join(matches or known)}.")
    return matches[0]


def _slurm_types() -> list[str]:
    with suppress(DistclError, subprocess.TimeoutExpired):
        listing = capture(["sinfo", "--noheader", "--format=%G"], timeout=10).stdout
        return sorted(set(re.findall(r"\bgpu:([\w.-]+):\d", listing)))
    return []
