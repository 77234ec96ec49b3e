#!/bin/bash
# AWS: moto answers for EC2, IAM, CloudFormation and S3, and every instance that it lists is booted as a machine.
set -eu
ip link set lo up
ip link add cloud type bridge
ip addr add 172.31.255.254/16 dev cloud
ip addr add 198.51.100.254/24 dev cloud
ip link set cloud up
"$PYTHON" "$(dirname "$0")/aws_cloud.py" &
wait $!
