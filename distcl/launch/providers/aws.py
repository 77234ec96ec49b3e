"""AWS, through Ray's cluster launcher and the AWS CLI."""

import email
import json
import re
from collections.abc import Iterator
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from typing import ClassVar
from urllib.parse import urlsplit

from distcl.config.shipped import shipped_folder
from distcl.launch.cloud import Cloud, Config, MachineType
from distcl.launch.cluster_file import dig
from distcl.launch.template import Choices, bucket_uri, render
from distcl.launch.tools import Step

SSH_PORT = 22
# cron needs neither SSH, Ray nor a network, and survives a reboot. It takes a bare % for a line end.
POWER_OFF = r"""#!/bin/sh
echo '* * * * * root [ $(date +\%s) -lt {ends} ] || /sbin/poweroff' >/etc/cron.d/distcl-max-hours
"""
ECR_REGISTRY = r"\b\d{12}\.dkr\.ecr\.([a-z0-9-]+)\.amazonaws\.com(?:\.cn)?"


class Aws(Cloud):
    init_options = ("region", "image")
    machine_types: ClassVar = {
        "T4": MachineType("g4dn.2xlarge", 8, 1),
        "A10G": MachineType("g5.2xlarge", 8, 1),
        "L4": MachineType("g6.2xlarge", 8, 1),
        "L40S": MachineType("g6e.2xlarge", 8, 1),
        "A100": MachineType("p4d.24xlarge", 96, 8, gib=39),
        "H100": MachineType("p5.48xlarge", 192, 8, gib=79),
    }
    client_module = client_packages = "boto3"
    provider_keys = ("region",)
    type_key, identity_key = "InstanceType", "IamInstanceProfile"

    @classmethod
    def fill_template(cls, choices: Choices) -> str:
        region, results = choices.region or "us-west-2", bucket_uri(choices.bucket, "s3")
        return render("aws.yaml.j2", choices, region=region, results=results, **cls.template_values(choices))

    def problems(self) -> Iterator[str]:
        yield from super().problems()
        rules = dig(self.file.document, "provider", "security_group", "IpPermissions")
        for rule in rules if isinstance(rules, list) else []:
            to_all = re.search(r"0\.0\.0\.0/0|::/0", str(rule))
            if to_all and (dig(rule, "FromPort"), dig(rule, "ToPort")) != (SSH_PORT, SSH_PORT):
                yield f"the security group opens port {dig(rule, 'FromPort')} to the internet."

    def is_spot(self, node_config: Config) -> bool:
        return "InstanceMarketOptions" in node_config

    def credentials_check(self) -> Step:
        region = str(dig(self.file.document, "provider", "region"))
        advice = "No AWS credentials work. Run `aws configure` or `aws sso login`."
        return Step(["aws", "sts", "get-caller-identity", "--region", region], advice)

    def preparation(self) -> list[Step]:
        bucket, region = urlsplit(self.file.results).netloc, self.file.document["provider"]["region"]
        make_bucket = f"aws s3 mb s3://{bucket} --region {region}"
        advice = f"The results bucket is not there, or not yours. Make it with `{make_bucket}`."
        check = Step(["aws", "s3api", "head-bucket", "--bucket", bucket, "--region", region], advice)
        nodes = self.file.document["available_node_types"].values()
        head, worker = f"{self.name}-{region}-head", f"{self.name}-{region}-worker"
        if not {head, worker} <= {dig(node, "node_config", self.identity_key, "Name") for node in nodes}:
            return [check]  # profiles of other names are the user's own
        command = ["aws", "cloudformation", "deploy", "--region", region, "--stack-name", f"{self.name}-roles"]
        command += ["--template-file", str(shipped_folder("clusters") / "aws-roles.yaml")]
        command += ["--capabilities", "CAPABILITY_NAMED_IAM", "--no-fail-on-empty-changeset", "--parameter-overrides"]
        command += [f"Bucket={bucket}", f"Cluster={self.name}", f"HeadProfile={head}", f"WorkerProfile={worker}"]
        return [check, Step(command)]

    def adapt_config(self, config: Config, tags: dict[str, str], ends: int) -> None:
        for node in config["available_node_types"].values():
            _adapt_machine(node["node_config"], tags, ends)
        registries = {match[0]: match[1] for match in re.finditer(ECR_REGISTRY, json.dumps(config.get("docker")))}
        config["initialization_commands"] = config.get("initialization_commands", []) + [
            f"aws ecr get-login-password --region {region} | docker login --username AWS --password-stdin {registry}"
            for registry, region in registries.items()
        ]


def _adapt_machine(machine: Config, tags: dict[str, str], ends: int) -> None:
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
