"""The RayJob, on Kubernetes' real API server and scheduler. The tests play the operator and the kubelet."""

import base64
import io
import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest
import yaml

from beds import PATH, needs_programs, running_bed
from helpers import DATA, needs, needs_isolation, wait_until

CRD = Path(os.environ.get("DISTCL_TEST_CRD", DATA.parent / "beds/kuberay-1.6.0-rayjobs-crd.yaml.gz"))
pytestmark = [
    pytest.mark.slow,
    needs_isolation,
    needs_programs("etcd", "kube-apiserver", "kube-scheduler", "kubectl"),
    needs(CRD.exists(), "KubeRay's RayJob definition, gzipped, at $DISTCL_TEST_CRD"),
    pytest.mark.xdist_group("kubernetes"),
]
# A pod has no log without a kubelet. All else goes to the real kubectl.
KUBECTL = '#!/bin/sh\nif [ "$1" = logs ]; then cat "$BED/submitter.log"; else exec {real} "$@"; fi\n'


@pytest.fixture(scope="module")
def bed(tmp_path_factory):
    with running_bed(tmp_path_factory.mktemp("kubernetes"), "kubernetes.sh", CRD=str(CRD)) as bed:
        (bed.folder / "bin").mkdir()
        (bed.folder / "bin/kubectl").write_text(KUBECTL.format(real=shutil.which("kubectl", path=PATH)))
        (bed.folder / "bin/kubectl").chmod(0o755)
        bed.environment["PATH"] = f"{bed.folder}/bin:{PATH}"
        yield bed


@pytest.fixture
def cluster(bed):
    options = ["--bucket=my-results", "--image=registry.example/distcl:1", "--gpu=L4", "--max-nodes=3", "--max-hours=2"]
    assert bed.distcl("cluster", "init", "kubernetes", *options).status == 0
    yield bed
    (bed.folder / "submitter.log").unlink(missing_ok=True)
    bed.output("kubectl", "delete", "pods,nodes", "--all", "--force", "--grace-period=0")
    assert bed.distcl("cluster", "down", "--yes").status == 0
    assert get(bed, "rayjobs,configmaps")["items"] == []


def get(cluster, what):
    return json.loads(cluster.output("kubectl", "get", "--output=json", what))


def create(cluster, kind, name, **fields):
    resource = {"apiVersion": "v1", "kind": kind, **fields, "metadata": fields.get("metadata", {}) | {"name": name}}
    cluster.output("kubectl", "create", "--filename=-", input=json.dumps(resource))


def set_status(cluster, what, **status):
    patch = json.dumps({"status": status})
    cluster.output("kubectl", "patch", what, "--subresource=status", "--type=merge", "--patch", patch)


def add_gpu_node(cluster, name, labels):
    room = {"cpu": "8", "memory": "32Gi", "pods": "9", "nvidia.com/gpu": "1"}
    create(cluster, "Node", name, metadata={"labels": labels}, status={"capacity": room, "allocatable": room})


def submit_and_follow(cluster, *options):
    laptop = cluster.spawn("progress", "submit", "cluster.yaml", *options, "--", "tune", "digits")
    (job,) = wait_until(lambda: get(cluster, "rayjobs")["items"], "the RayJob")
    return laptop, job


def wait_for_line(text):
    wait_until(lambda: text in Path("progress").read_text(), text, 60)


def test_the_rayjob_is_accepted_whole_and_its_pods_fit_the_nodes_with_that_gpu(cluster):
    file = yaml.safe_load(Path("cluster.yaml").read_text())
    file["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]["imagePullSecrets"] = [{"name": "registry"}]
    Path("cluster.yaml").write_text(yaml.safe_dump(file))
    Path("space.yaml").write_text("method.alpha: [1, 2]")
    assert cluster.distcl("cluster", "up").status == 0
    name = cluster.distcl(
        "submit", "cluster.yaml", "--detach", "--", "tune", "digits", "--space=space.yaml"
    ).out.strip()
    spec = get(cluster, f"rayjob/{name}")["spec"]
    assert [spec[key] for key in ("backoffLimit", "activeDeadlineSeconds", "preRunningDeadlineSeconds")] == [
        2,
        7200,
        1800,
    ]
    assert spec["submitterPodTemplate"]["spec"]["imagePullSecrets"] == [{"name": "registry"}]
    environment = yaml.safe_load(spec["runtimeEnvYAML"])
    assert json.loads(environment["env_vars"]["DISTCL_POSSIBLE_NODES"]) == [{"CPU": 6, "GPU": 1}] * 3
    head, worker = spec["rayClusterSpec"]["headGroupSpec"], spec["rayClusterSpec"]["workerGroupSpecs"][0]
    for pod in (head["template"]["spec"], worker["template"]["spec"]):
        assert [volume["configMap"]["name"] for volume in pod["volumes"]] == [name]
        assert environment["working_dir"] == f"file://{pod['containers'][0]['volumeMounts'][0]['mountPath']}/job.zip"
    archive = base64.b64decode(get(cluster, f"configmap/{name}")["binaryData"]["job.zip"])
    zipfile.ZipFile(io.BytesIO(archive)).extractall()
    sent = json.loads(Path("job/job.json").read_text())
    assert sent["results"] == "s3://my-results/distcl"
    assert Path("job", sent["arguments"][-1]).read_text() == "method.alpha: [1, 2]"
    assert Path("job/distcl/search_spaces/lvt-paper.yaml").exists()

    add_gpu_node(cluster, "t4", {"nvidia.com/gpu.product": "Tesla-T4"})
    add_gpu_node(cluster, "l4", {"nvidia.com/gpu.product": "NVIDIA-L4"})
    add_gpu_node(cluster, "gke-l4", {"cloud.google.com/gke-accelerator": "nvidia-l4"})
    for number in range(3):
        create(cluster, "Pod", f"worker-{number}", **worker["template"])
    wait_until(lambda: all(pod["status"].get("conditions") for pod in get(cluster, "pods")["items"]), "the scheduler")
    assert sorted(pod["spec"].get("nodeName", "") for pod in get(cluster, "pods")["items"]) == ["", "gke-l4", "l4"]
    create(cluster, "Pod", "head", **head["template"])
    create(cluster, "Pod", "submitter", **spec["submitterPodTemplate"])
    running = {each["name"]: each["state"] for each in cluster.distcl("cluster", "status", "--json").json["running"]}
    assert running.keys() == {name, "head", "submitter", "worker-0", "worker-1", "worker-2"}
    assert sum("didn't match Pod's node affinity" in state for state in running.values()) == 1


@pytest.mark.exhaustive
def test_a_job_that_cannot_begin_shows_why_and_is_deleted_after_the_wait(cluster):
    laptop, job = submit_and_follow(cluster, "--wait-minutes=0.5")
    wait_for_line("No KubeRay operator has taken up the RayJob")
    set_status(cluster, f"rayjob/{job['metadata']['name']}", jobDeploymentStatus="Initializing")
    create(cluster, "Pod", "head", **job["spec"]["rayClusterSpec"]["headGroupSpec"]["template"])
    wait_for_line("A head pod is waiting: Unschedulable. no nodes available")
    add_gpu_node(cluster, "any", {})
    wait_until(lambda: get(cluster, "pod/head")["spec"].get("nodeName"), "the scheduler")
    waiting = {"waiting": {"reason": "ImagePullBackOff", "message": "Back-off pulling image"}}
    container = {"name": "head", "image": "i", "imageID": "", "ready": False, "restartCount": 0, "state": waiting}
    set_status(cluster, "pod/head", containerStatuses=[container])
    laptop.communicate(timeout=90)
    last = Path("progress").read_text().splitlines()[-1]
    assert (laptop.returncode, "had not begun after 0.5 min" in last, "ImagePullBackOff" in last) == (1, True, True)
    assert get(cluster, "rayjobs")["items"] == []


def test_a_lost_head_is_followed_into_its_retry_and_a_command_that_fails_is_not_retried(cluster):
    laptop, job = submit_and_follow(cluster)
    rayjob, log = f"rayjob/{job['metadata']['name']}", cluster.folder / "submitter.log"
    log.write_text('first attempt\ntask 1\ndistcl-result {"status": 130, "output": ""}\n')
    wait_for_line("task 1")
    log.unlink()
    set_status(cluster, rayjob, jobDeploymentStatus="Retrying")
    wait_for_line("The RayJob is Retrying")
    assert get(cluster, rayjob)["spec"]["backoffLimit"] == 2
    log.write_text('second attempt\ndistcl-result {"status": 2, "output": "result"}\n')
    wait_until(lambda: get(cluster, rayjob)["spec"]["backoffLimit"] == 0, "the retries to be called off")
    set_status(cluster, rayjob, jobDeploymentStatus="Failed")
    assert (laptop.communicate(timeout=60)[0], laptop.returncode) == ("result", 2)
    assert Path("progress").read_text().splitlines()[-1] == "second attempt"
