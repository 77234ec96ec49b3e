"""Turns a RayJob file and a bundle into the resources of one job. The bundle travels in a ConfigMap."""

import base64
import json
import math
import shlex
from dataclasses import replace
from typing import Any

import yaml

from distcl.config.shipped import DEFAULT_WAIT_MINUTES, POSSIBLE_NODES
from distcl.errors import InputError
from distcl.launch.bundle import ENTRYPOINT, Bundle
from distcl.launch.cluster_file import ClusterFile, dig

CLUSTER_LABEL, JOB_LABEL = "distcl/cluster", "distcl/job"
MOUNT = "/mnt/distcl"
CONFIG_MAP_BYTES = 2**20
DEFAULT_RETRIES = 2

Resource = dict[str, Any]


def attempts(file: ClusterFile) -> int:
    return 1 + int(file.document["spec"].get("backoffLimit", DEFAULT_RETRIES))


def worker_nodes(group: Resource) -> list[dict[str, float]]:
    """The Ray nodes of a worker group at its largest."""
    resources = dig(group, "template", "spec", "containers", 0, "resources") or {}
    amounts = (resources.get("requests") or {}) | (resources.get("limits") or {})
    cpus = str(dig(group, "rayStartParams", "num-cpus") or amounts.get("cpu", 1))
    node = {"CPU": float(cpus[:-1]) / 1000 if cpus.endswith("m") else float(cpus)}
    return [node | {"GPU": float(amounts.get("nvidia.com/gpu", 0))}] * group["maxReplicas"]


def job_resources(file: ClusterFile, bundle: Bundle) -> list[Resource]:
    archive, name = replace(bundle, tear_down=False).zipped(), f"{file.name}-{bundle.id}"
    if len(archive) > CONFIG_MAP_BYTES:
        raise InputError("distcl and the command's files exceed a ConfigMap's limit of 1 MiB.")
    job, labels = file.editable(), {CLUSTER_LABEL: file.name, JOB_LABEL: name}
    job["metadata"]["name"] = name
    spec = job["spec"]
    cluster = spec["rayClusterSpec"]
    # KubeRay's autoscaler is in a container of its own, where the driver cannot read its limits.
    nodes = json.dumps([node for group in cluster["workerGroupSpecs"] for node in worker_nodes(group)])
    environment = yaml.safe_load(spec.get("runtimeEnvYAML") or "{}")
    environment["env_vars"] = (environment.get("env_vars") or {}) | {POSSIBLE_NODES: nodes}
    spec["runtimeEnvYAML"] = json.dumps(environment | {"working_dir": f"file://{MOUNT}/job.zip"})
    spec["entrypoint"] = shlex.join(ENTRYPOINT)
    spec["shutdownAfterJobFinishes"] = bundle.tear_down or spec.get("shutdownAfterJobFinishes", False)
    spec["backoffLimit"] = attempts(file) - 1
    spec["activeDeadlineSeconds"] = round(3600 * (file.max_hours or 0))
    if bundle.wait_minutes or "preRunningDeadlineSeconds" not in spec:
        spec["preRunningDeadlineSeconds"] = math.ceil(60 * (bundle.wait_minutes or DEFAULT_WAIT_MINUTES))
    templates = [group["template"] for group in [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]]
    for pod in (template["spec"] for template in templates):
        pod.setdefault("volumes", []).append({"name": "distcl-job", "configMap": {"name": name}})
        pod["containers"][0].setdefault("volumeMounts", []).append({"name": "distcl-job", "mountPath": MOUNT})
    for each in [job, *templates, _submitter(spec)]:
        metadata = each["metadata"] = each.get("metadata") or {}
        metadata["labels"] = (metadata.get("labels") or {}) | labels
    data = {"job.zip": base64.b64encode(archive).decode()}
    return [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": job["metadata"], "binaryData": data}, job]


def _submitter(spec: Resource) -> Resource:
    """KubeRay's default submitter pod takes the head's image, but nothing that lets it pull that image."""
    head = spec["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]
    resources = {"requests": {"cpu": "500m", "memory": "200Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}}
    container = {"name": "ray-job-submitter", "image": head["containers"][0]["image"], "resources": resources}
    template = spec.setdefault("submitterPodTemplate", {"spec": {"restartPolicy": "Never", "containers": [container]}})
    inherited = {key: head[key] for key in ("imagePullSecrets", "serviceAccountName", "tolerations") if key in head}
    template["spec"] = inherited | template.get("spec", {})
    return template
