"""Jobs as KubeRay RayJobs. The bundle travels in a ConfigMap that every pod mounts."""

import base64
import json
import shlex
from dataclasses import replace
from typing import Any

import yaml

from distcl.errors import InputError
from distcl.launch.backend import Backend, Snapshot
from distcl.launch.bundle import ENTRYPOINT, Bundle
from distcl.launch.cluster_file import ClusterFile, dig
from distcl.launch.tools import ask, capture
from distcl.shipped import POSSIBLE_NODES

CLUSTER_LABEL = "distcl/cluster"
MOUNT = "/mnt/distcl"
CONFIG_MAP_BYTES = 2**20
_ENDINGS = ("Complete", "Failed", "ValidationFailed")


def kubectl(file: ClusterFile, *arguments: str) -> list[str]:
    namespace = dig(file.document, "metadata", "namespace")
    return ["kubectl", *([f"--namespace={namespace}"] if namespace else []), *arguments]


class Kubernetes(Backend):
    def __init__(self, file: ClusterFile) -> None:
        self.file = file

    def commands(self, bundle: Bundle) -> list[list[str]]:
        return [kubectl(self.file, "create", "--filename", "-")]

    def resources(self, bundle: Bundle) -> list[dict[str, Any]]:
        archive, name = replace(bundle, tear_down=False).zipped(), f"{self.file.name}-{bundle.id}"
        if len(archive) > CONFIG_MAP_BYTES:
            raise InputError("distcl and the command's files exceed a ConfigMap's limit of 1 MiB.")
        job = json.loads(json.dumps(self.file.document))  # a copy in which YAML aliases no longer share
        metadata = job["metadata"]
        metadata |= {"name": name, "labels": (metadata.get("labels") or {}) | {CLUSTER_LABEL: self.file.name}}
        environment = yaml.safe_load(job["spec"].get("runtimeEnvYAML") or "{}")
        environment["env_vars"] = (environment.get("env_vars") or {}) | {POSSIBLE_NODES: self._possible_nodes()}
        job["spec"]["runtimeEnvYAML"] = json.dumps(environment | {"working_dir": f"file://{MOUNT}/job.zip"})
        job["spec"]["entrypoint"] = shlex.join(ENTRYPOINT)
        job["spec"]["shutdownAfterJobFinishes"] = bundle.tear_down or job["spec"].get("shutdownAfterJobFinishes", False)
        cluster = job["spec"]["rayClusterSpec"]
        for group in [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]:
            pod = group["template"]["spec"]
            pod.setdefault("volumes", []).append({"name": "distcl-job", "configMap": {"name": name}})
            pod["containers"][0].setdefault("volumeMounts", []).append({"name": "distcl-job", "mountPath": MOUNT})
        data = {"job.zip": base64.b64encode(archive).decode()}
        return [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "binaryData": data}, job]

    def _possible_nodes(self) -> str:
        """KubeRay's autoscaler is in a container of its own, where the driver cannot read its limits."""
        nodes = []
        for group in self.file.document["spec"]["rayClusterSpec"]["workerGroupSpecs"]:
            resources = dig(group, "template", "spec", "containers", 0, "resources") or {}
            amounts = (resources.get("requests") or {}) | (resources.get("limits") or {})
            cpus = str(dig(group, "rayStartParams", "num-cpus") or amounts.get("cpu", 1))
            node = {"CPU": float(cpus[:-1]) / 1000 if cpus.endswith("m") else float(cpus)}
            nodes += [node | {"GPU": float(amounts.get("nvidia.com/gpu", 0))}] * group["maxReplicas"]
        return json.dumps(nodes)

    def start(self, bundle: Bundle) -> str:
        resources = self.resources(bundle)
        ask(self.commands(bundle)[0], json.dumps({"apiVersion": "v1", "kind": "List", "items": resources}))
        return resources[0]["metadata"]["name"]

    def poll(self, job: str) -> Snapshot:
        status = json.loads(ask(kubectl(self.file, "get", "--output=json", f"rayjob/{job}"))).get("status", {})
        stage = status.get("jobDeploymentStatus")
        # KubeRay's submitter has the RayJob's name, and no log until the cluster is up.
        log = capture(kubectl(self.file, "logs", f"job/{job}")).stdout
        return Snapshot(log, (status.get("message") or stage) if stage in _ENDINGS else None)

    def stop(self, job: str) -> None:
        ask(kubectl(self.file, "delete", f"rayjob/{job}", f"configmap/{job}"))
