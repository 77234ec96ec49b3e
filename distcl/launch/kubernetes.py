"""Jobs as KubeRay RayJobs, through kubectl."""

import json
from collections.abc import Iterator
from datetime import datetime

from distcl.launch.backend import Backend, Running, Snapshot, last_result
from distcl.launch.bundle import Bundle
from distcl.launch.cluster_file import ClusterFile, dig
from distcl.launch.rayjob import CLUSTER_LABEL, JOB_LABEL, Resource, job_resources
from distcl.launch.tools import ask, capture

_ENDINGS = ("Complete", "Failed", "ValidationFailed")


def kubectl(file: ClusterFile, *arguments: str) -> list[str]:
    namespace = dig(file.document, "metadata", "namespace")
    return ["kubectl", *([f"--namespace={namespace}"] if namespace else []), *arguments]


class Kubernetes(Backend):
    def __init__(self, file: ClusterFile) -> None:
        self.file = file
        if isinstance(seconds := dig(file.document, "spec", "preRunningDeadlineSeconds"), int):
            self.queue_minutes = seconds / 60

    def commands(self, bundle: Bundle) -> list[list[str]]:
        return [kubectl(self.file, "create", "--filename", "-")]

    def start(self, bundle: Bundle) -> str:
        resources = job_resources(self.file, bundle)
        ask(self.commands(bundle)[0], json.dumps({"apiVersion": "v1", "kind": "List", "items": resources}))
        return resources[0]["metadata"]["name"]

    def poll(self, job: str) -> Snapshot:
        rayjob = self._get(f"rayjob/{job}")
        status = rayjob.get("status", {})
        stage = status.get("jobDeploymentStatus")
        # KubeRay's submitter has the RayJob's name, and no log until the cluster is up.
        log = capture(kubectl(self.file, "logs", f"job/{job}")).stdout
        if stage in _ENDINGS:
            return Snapshot(log, status.get("message") or stage)
        if (result := last_result(log)) and result.status in (1, 2) and dig(rayjob, "spec", "backoffLimit"):
            # The command failed by itself, and would do so again. Retries are for a head that is lost.
            ask(kubectl(self.file, "patch", f"rayjob/{job}", "--type=merge", '--patch={"spec": {"backoffLimit": 0}}'))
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
        ask(kubectl(self.file, "delete", f"rayjob/{job}", f"configmap/{job}"))

    def running(self) -> list[Running]:
        found = []
        for item in self._get("rayjobs,pods", f"--selector={CLUSTER_LABEL}={self.file.name}")["items"]:
            name, status = item["metadata"]["name"], item.get("status", {})
            if item["kind"] == "Pod" and status.get("phase") not in ("Succeeded", "Failed"):
                found.append(Running(name, "pod", _obstacle(item) or status.get("phase", "")))
            elif item["kind"] == "RayJob" and (stage := status.get("jobDeploymentStatus")) not in _ENDINGS:
                began, seconds = status.get("startTime"), item["spec"].get("activeDeadlineSeconds")
                ends = datetime.fromisoformat(began).timestamp() + seconds if began and seconds else None
                found.append(Running(name, "job", stage or "New", ends=ends))
        return found

    def _get(self, *what: str) -> Resource:
        return json.loads(ask(kubectl(self.file, "get", "--output=json", *what)))


def _obstacle(pod: Resource) -> str | None:
    """Why a pod is not running: no node takes it, or one of its containers cannot start."""
    status = pod.get("status", {})
    causes = [
        each for each in status.get("conditions", []) if (each["type"], each["status"]) == ("PodScheduled", "False")
    ]
    containers = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
    causes += [waiting for container in containers if (waiting := dig(container, "state", "waiting"))]
    return " ".join(f"{causes[0].get('reason')}. {causes[0].get('message', '')}".split()) if causes else None
