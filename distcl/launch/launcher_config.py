"""What `ray up` is given: the user's file, with an owner and a time of ending on every machine.

All machines get the same time, so a worker that starts late does not outlive its head.
"""

import email
import json
import re
import time
from datetime import UTC, datetime
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from distcl.files import replace_file
from distcl.launch.cluster_file import ClusterFile, dig
from distcl.launch.machines import ENDS_TAG, OWNER_TAG, this_user

# cron needs neither SSH, Ray nor a network, and survives a reboot. It takes a bare % for a line end.
POWER_OFF = r"""#!/bin/sh
echo '* * * * * root [ $(date +\%s) -lt {ends} ] || /sbin/poweroff' >/etc/cron.d/distcl-max-hours
"""
ECR_REGISTRY = r"\b\d{12}\.dkr\.ecr\.([a-z0-9-]+)\.amazonaws\.com(?:\.cn)?"

Config = dict[str, Any]


def write_launcher_config(file: ClusterFile) -> Path:
    """It is kept, because Ray's hints name it."""
    folder = user_cache_path("distcl") / "clusters"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # a launcher file may hold credentials
    path = folder / (re.sub(r"[^\w-]", "_", f"{file.kind}-{file.name}") + ".yaml")
    ends = round(time.time() + 3600 * (file.max_hours or 0))
    replace_file(path, json.dumps(launcher_config(file, ends), indent=2).encode())
    return path


def launcher_config(file: ClusterFile, ends: int) -> Config:
    config = file.editable()
    if worker_image := dig(config, "docker", "worker_image"):
        config["docker"].setdefault("image", worker_image)  # without it, Ray's autoscaler fails on every worker
    tags = {OWNER_TAG: this_user(), ENDS_TAG: str(ends)}
    for node in config["available_node_types"].values():
        if file.kind == "aws":
            _prepare_aws_machine(node["node_config"], tags, ends)
        else:
            _prepare_gcp_machine(node["node_config"], tags, ends, config["provider"]["availability_zone"])
    if file.kind == "aws":
        registries = {match[0]: match[1] for match in re.finditer(ECR_REGISTRY, json.dumps(config.get("docker")))}
        config["initialization_commands"] = config.get("initialization_commands", []) + [
            f"aws ecr get-login-password --region {region} | docker login --username AWS --password-stdin {registry}"
            for registry, region in registries.items()
        ]
    return config


def _prepare_aws_machine(machine: Config, tags: dict[str, str], ends: int) -> None:
    pairs = [{"Key": key, "Value": value} for key, value in tags.items()]
    machine["TagSpecifications"] = [*machine.get("TagSpecifications", []), {"ResourceType": "instance", "Tags": pairs}]
    machine["InstanceInitiatedShutdownBehavior"] = "terminate"
    scripts = MIMEMultipart()
    scripts.attach(MIMEText(POWER_OFF.format(ends=ends), "x-shellscript"))
    if own := machine.get("UserData"):  # cloud-init tells the type of plain text by its first line
        scripts.attach(
            email.message_from_string(own) if re.match(r"Content-Type:|MIME-Version:", own) else MIMEText(own)
        )
    machine["UserData"] = scripts.as_string()


def _prepare_gcp_machine(machine: Config, tags: dict[str, str], ends: int, zone: str) -> None:
    machine["labels"] = machine.get("labels", {}) | tags
    scheduling = machine.get("scheduling", {})
    if isinstance(scheduling, list):  # as Ray's own examples write it
        scheduling = {key: value for each in scheduling for key, value in each.items()}
    if "maxRunDuration" not in scheduling:  # Google takes only one of the two
        scheduling["terminationTime"] = datetime.fromtimestamp(ends, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    machine["scheduling"] = scheduling | {"instanceTerminationAction": "DELETE"}
    for disk in machine.get("disks", []):
        if "initializeParams" in disk:
            disk["initializeParams"].setdefault("diskType", f"zones/{zone}/diskTypes/pd-balanced")
