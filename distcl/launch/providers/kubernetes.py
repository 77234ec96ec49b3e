"""Kubernetes, through kubectl. Each job is a KubeRay RayJob, and its bundle travels in a ConfigMap."""

import base64
import json
import math
import shlex
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any

import yaml

from distcl.config.shipped import DEFAULT_WAIT_MINUTES, POSSIBLE_NODES
from distcl.errors import NOTES, InputError
from distcl.launch.bundle import ENTRYPOINT, Bundle
from distcl.launch.cluster_file import ClusterFile, as_number, dig
from distcl.launch.provider import Limits, Provider, time_limit_problems
from distcl.launch.submit import Running, Snapshot, last_result
from distcl.launch.template import PYTHON_TAG, Choices, bucket_uri, ray_version, render
from distcl.launch.tools import Step, ask, capture

CLUSTER_LABEL, JOB_LABEL = "distcl/cluster", "distcl/job"
MOUNT = "/mnt/distcl"
CONFIG_MAP_BYTES = 2**20
ENDINGS = ("Complete", "Failed", "ValidationFailed")
GPU_LABELS = ("nvidia.com/gpu.product", "cloud.google.com/gke-accelerator")
"""NVIDIA's GPU Feature Discovery sets the first on a node, and GKE the second."""
GPU_LABEL_VALUES = {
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

Resource = dict[str, Any]


class Kubernetes(Provider):
    init_options = ("image",)
    results_key = "the annotation distcl/results"

    def __init__(self, file: ClusterFile) -> None:
        super().__init__(file)
        self.spec = file.document.get("spec") or {}
        if isinstance(seconds := dig(self.spec, "preRunningDeadlineSeconds"), int):
            self.queue_minutes = seconds / 60

    @classmethod
    def fill_template(cls, choices: Choices) -> str:
        labels = {}
        if gpu := choices.gpu:  # a name that is not known is taken as a whole product label
            labels = dict(zip(GPU_LABELS, GPU_LABEL_VALUES.get(gpu.upper(), ([gpu], [])), strict=True))
        image, results = choices.image or "CHANGE-ME-IMAGE", bucket_uri(choices.bucket, "s3", "gs")
        versions = f"--build-arg RAY={ray_version()} --build-arg PYTHON={PYTHON_TAG.removeprefix('py')}"
        NOTES.warning(
            f"Build its image in a distcl checkout: docker build {versions} --tag {choices.image or 'IMAGE'} ."
        )
        return render("kubernetes.yaml.j2", choices, image=image, results=results, gpu_labels=labels)

    def problems(self) -> Iterator[str]:
        yield from super().problems()
        cluster, results = dig(self.spec, "rayClusterSpec"), self.file.results
        if self.file.document.get("apiVersion") != "ray.io/v1" or not isinstance(cluster, dict):
            yield "it must be a ray.io/v1 RayJob with a spec.rayClusterSpec."
            return
        yield from time_limit_problems("activeDeadlineSeconds", self.spec.get("activeDeadlineSeconds"), 3600)
        if cluster.get("rayVersion") != ray_version():
            yield f"rayVersion must be this machine's, {ray_version()}."
        if dig(cluster, "authOptions", "mode") != "token":
            yield "authOptions.mode must be token."
        head, workers = cluster.get("headGroupSpec"), cluster.get("workerGroupSpecs") or []
        if dig(head, "serviceType") not in (None, "ClusterIP") or dig(head, "enableIngress"):
            yield "the head's service is open beyond the Kubernetes cluster."
        if self.spec.get("submissionMode") not in (None, "K8sJobMode"):
            yield "submissionMode must be K8sJobMode, whose pod has the job's log."
        if not isinstance(self.spec.get("backoffLimit", 0), int):
            yield "backoffLimit must be a whole number."
        if not workers or not all(isinstance(dig(group, "maxReplicas"), int) for group in workers):
            yield "workerGroupSpecs needs a group, and each group a maxReplicas."
        for group in [head, *workers]:
            container, name = dig(group, "template", "spec", "containers", 0), dig(group, "groupName") or "head"
            if not dig(container, "image"):
                yield f"the group {name} has no container with an image."
            mounts = [str(dig(mount, "mountPath")) for mount in dig(container, "volumeMounts") or []]
            if results.startswith("/") and not any(f"{results}/".startswith(f"{mount}/") for mount in mounts):
                yield f"no shared storage: the group {name} does not mount {results}."

    def limits(self) -> Limits:
        groups = [nodes for group in self.spec["rayClusterSpec"]["workerGroupSpecs"] if (nodes := _ray_nodes(group))]
        lines = ["1 head pod", *(f"up to {len(each)} worker pods with {each[0]['GPU']:g} GPU each" for each in groups)]
        workers, gpus = sum(map(len, groups)), sum(node["GPU"] for each in groups for node in each)
        if not self.spec.get("shutdownAfterJobFinishes"):
            lines.append("with no limit on their life unless --down is given, as shutdownAfterJobFinishes is off")
            return Limits(lines, workers, gpus, None)
        hours, attempts = as_number(self.spec["activeDeadlineSeconds"]) / 3600, 1 + self.spec.get("backoffLimit", 0)
        lines.append(f"for at most {hours:g} h, in each of up to {attempts} attempts at a job")
        return Limits(lines, workers, gpus, hours * attempts)

    def up_steps(self) -> list[Step]:
        advice = "kubectl must reach a cluster that has the KubeRay operator, 1.6 or later."
        return [
            Step(self._kubectl("get", "crd", "rayjobs.ray.io"), advice),
            Step(self._kubectl("create", "--dry-run=server", "--filename", self.path)),
        ]

    def down_steps(self) -> list[Step]:
        return [Step(self._kubectl("delete", "rayjob,configmap", "--selector", f"{CLUSTER_LABEL}={self.name}"))]

    def commands(self, bundle: Bundle) -> list[list[str]]:
        return [self._kubectl("create", "--filename", "-")]

    def start(self, bundle: Bundle) -> str:
        resources = _job_resources(self.file, bundle)
        ask(self.commands(bundle)[0], json.dumps({"apiVersion": "v1", "kind": "List", "items": resources}))
        return resources[0]["metadata"]["name"]

    def poll(self, job: str) -> Snapshot:
        rayjob = self._get(f"rayjob/{job}")
        status = rayjob.get("status", {})
        stage = status.get("jobDeploymentStatus")
        # KubeRay's submitter has the RayJob's name, and no log until the cluster is up.
        log = capture(self._kubectl("logs", f"job/{job}")).stdout
        if stage in ENDINGS:
            return Snapshot(log, status.get("message") or stage)
        if (result := last_result(log)) and result.status in (1, 2) and dig(rayjob, "spec", "backoffLimit"):
            # The command failed by itself, and would do so again. Retries are for a head that is lost.
            ask(self._kubectl("patch", f"rayjob/{job}", "--type=merge", '--patch={"spec": {"backoffLimit": 0}}'))
        activity = " ".join(dict.fromkeys(self._obstacles(job, status)))
        if log:
            return Snapshot(log, None, activity)
        operator = f"The RayJob is {stage}." if stage else "No KubeRay operator has taken up the RayJob."
        return Snapshot(log, None, f"{operator} {activity}".strip(), queued=True)

    def _obstacles(self, job: str, status: Resource) -> Iterator[str]:
        for condition in dig(status, "rayClusterStatus", "conditions") or []:
            if (condition["type"], condition["status"]) == ("ReplicaFailure", "True"):  # as when a quota is used up
                yield f"A pod cannot be created: {condition.get('message')}"
        for pod in self._get("pods", f"--selector={JOB_LABEL}={job}").get("items", []):
            if obstacle := _obstacle(pod):
                yield f"A {dig(pod, 'spec', 'containers', 0, 'name')} pod is waiting: {obstacle}"

    def stop(self, job: str) -> None:
        ask(self._kubectl("delete", f"rayjob/{job}", f"configmap/{job}"))

    def running(self) -> list[Running]:
        found = []
        for item in self._get("rayjobs,pods", f"--selector={CLUSTER_LABEL}={self.name}")["items"]:
            name, status = item["metadata"]["name"], item.get("status", {})
            if item["kind"] == "Pod" and status.get("phase") not in ("Succeeded", "Failed"):
                found.append(Running(name, "pod", _obstacle(item) or status.get("phase", "")))
            elif item["kind"] == "RayJob" and (stage := status.get("jobDeploymentStatus")) not in ENDINGS:
                began, seconds = status.get("startTime"), item["spec"].get("activeDeadlineSeconds")
                ends = datetime.fromisoformat(began).timestamp() + seconds if began and seconds else None
                found.append(Running(name, "job", stage or "New", ends=ends))
        return found

    def _get(self, *what: str) -> Resource:
        return json.loads(ask(self._kubectl("get", "--output=json", *what)))

    def _kubectl(self, *arguments: str) -> list[str]:
        namespace = dig(self.file.document, "metadata", "namespace")
        return ["kubectl", *([f"--namespace={namespace}"] if namespace else []), *arguments]


def _obstacle(pod: Resource) -> str | None:
    """Why a pod is not running: no node takes it, or one of its containers cannot start."""
    status = pod.get("status", {})
    causes = [
        each for each in status.get("conditions", []) if (each["type"], each["status"]) == ("PodScheduled", "False")
    ]
    containers = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
    causes += [waiting for container in containers if (waiting := dig(container, "state", "waiting"))]
    return " ".join(f"{causes[0].get('reason')}. {causes[0].get('message', '')}".split()) if causes else None


def _ray_nodes(group: Resource) -> list[dict[str, float]]:
    """The Ray nodes of a worker group at its largest."""
    resources = dig(group, "template", "spec", "containers", 0, "resources") or {}
    amounts = (resources.get("requests") or {}) | (resources.get("limits") or {})
    cpus = str(dig(group, "rayStartParams", "num-cpus") or amounts.get("cpu", 1))
    node = {"CPU": float(cpus[:-1]) / 1000 if cpus.endswith("m") else float(cpus)}
    return [node | {"GPU": float(amounts.get("nvidia.com/gpu", 0))}] * group["maxReplicas"]


def _job_resources(file: ClusterFile, bundle: Bundle) -> list[Resource]:
    """The ConfigMap with the bundle, and the file's RayJob edited to mount and run it."""
    archive, name = replace(bundle, tear_down=False).zipped(), f"{file.name}-{bundle.id}"
    if len(archive) > CONFIG_MAP_BYTES:
        raise InputError("distcl and the command's files exceed a ConfigMap's limit of 1 MiB.")
    job, labels = file.editable(), {CLUSTER_LABEL: file.name, JOB_LABEL: name}
    job["metadata"]["name"] = name
    spec = job["spec"]
    cluster = spec["rayClusterSpec"]
    # KubeRay's autoscaler is in a container of its own, where the driver cannot read its limits.
    nodes = json.dumps([node for group in cluster["workerGroupSpecs"] for node in _ray_nodes(group)])
    environment = yaml.safe_load(spec.get("runtimeEnvYAML") or "{}")
    environment["env_vars"] = (environment.get("env_vars") or {}) | {POSSIBLE_NODES: nodes}
    spec["runtimeEnvYAML"] = json.dumps(environment | {"working_dir": f"file://{MOUNT}/job.zip"})
    spec["entrypoint"] = shlex.join(ENTRYPOINT)
    spec["shutdownAfterJobFinishes"] = bundle.tear_down or spec.get("shutdownAfterJobFinishes", False)
    spec["activeDeadlineSeconds"] = round(as_number(spec["activeDeadlineSeconds"]))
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
