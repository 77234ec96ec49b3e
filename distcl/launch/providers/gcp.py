"""Google Cloud, through Ray's cluster launcher and gcloud."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import ClassVar
from urllib.parse import urlsplit

from distcl.launch.cloud import Cloud, Config, MachineType
from distcl.launch.cluster_file import dig
from distcl.launch.template import Choices, bucket_uri, render
from distcl.launch.tools import Step

APIS = ("compute.googleapis.com", "iam.googleapis.com", "cloudresourcemanager.googleapis.com")


class Gcp(Cloud):
    init_options = ("region", "project", "image")
    machine_types: ClassVar = {
        "L4": MachineType("g2-standard-8", 8, 1),
        "A100": MachineType("a2-highgpu-1g", 12, 1, gib=39),
        "H100": MachineType("a3-highgpu-8g", 208, 8, gib=79),
    }
    client_module, client_packages = "googleapiclient", "google-api-python-client cryptography"
    provider_keys = ("region", "availability_zone", "project_id")
    type_key, identity_key = "machineType", "serviceAccounts"

    @classmethod
    def fill_template(cls, choices: Choices) -> str:
        place = choices.region or "us-central1-a"
        zone = place if place[-2] == "-" else f"{place}-b"  # some regions have no zone a
        values = cls.template_values(choices) | {"region": zone[:-2], "zone": zone}
        project, results = choices.project or "CHANGE-ME-PROJECT", bucket_uri(choices.bucket, "gs")
        return render("gcp.yaml.j2", choices, project=project, results=results, **values)

    def problems(self) -> Iterator[str]:
        yield from super().problems()
        region, zone = (str(dig(self.file.document, "provider", key)) for key in ("region", "availability_zone"))
        if not zone.startswith(region):
            yield "provider.availability_zone is not in provider.region."
        for disk_zone in sorted(set(re.findall(r"zones/([\w-]+)/diskTypes", self.file.text)) - {zone}):
            yield f"a diskType is in {disk_zone}, and provider.availability_zone is {zone}."

    def is_spot(self, node_config: Config) -> bool:
        return _scheduling(node_config).get("provisioningModel") == "SPOT"

    def credentials_check(self) -> Step:
        command = ["gcloud", "auth", "application-default", "print-access-token"]
        return Step(command, "No Google Cloud credentials work. Run `gcloud auth application-default login`.")

    def preparation(self) -> list[Step]:
        bucket, project = f"gs://{urlsplit(self.file.results).netloc}", self.file.document["provider"]["project_id"]
        # Ray takes any refusal to mean that the project is missing, and tries to create it.
        return [
            Step(["gcloud", "projects", "describe", project], f"The project {project} is not there, or not yours."),
            Step(
                ["gcloud", "services", "list", "--enabled", f"--project={project}", "--format=value(config.name)"],
                f"Ray needs these APIs: `gcloud services enable {' '.join(APIS)} --project={project}`.",
                APIS,
            ),
            Step(
                ["gcloud", "storage", "buckets", "describe", bucket],
                f"The results bucket is missing, or not yours. Make it with `gcloud storage buckets create {bucket}`.",
            ),
        ]

    def adapt_config(self, config: Config, tags: dict[str, str], ends: int) -> None:
        for machine in (node["node_config"] for node in config["available_node_types"].values()):
            machine["labels"] = machine.get("labels", {}) | tags
            machine["scheduling"] = scheduling = _scheduling(machine) | {"instanceTerminationAction": "DELETE"}
            if "maxRunDuration" not in scheduling:  # Google takes only one of the two
                scheduling["terminationTime"] = datetime.fromtimestamp(ends, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _scheduling(machine: Config) -> Config:
    """Ray's own examples write this section as a list."""
    given = machine.get("scheduling") or {}
    return {key: value for each in given for key, value in each.items()} if isinstance(given, list) else given
