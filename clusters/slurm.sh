#!/bin/bash
# Starts Ray on a SLURM allocation and runs its arguments on the first node. `distcl submit` supplies them.
# It uses the Python environment that it is submitted from, which every node must see.
#SBATCH --job-name=distcl-cluster
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=1
#SBATCH --mem=32G
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Ray's agents use fixed ports, so a node cannot hold two clusters.
#SBATCH --exclusive
# distcl/results: CHANGE-ME-BUCKET
set -euo pipefail

export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN

head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
address=$(python -c 'import socket, sys; print(socket.gethostbyname(sys.argv[1]))' "$head")
export RAY_ADDRESS="$address:6379"
start=(ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}")

# SLURM ends these steps when this script ends.
srun --nodes=1 --ntasks=1 --nodelist="$head" --output=/dev/null \
  "${start[@]}" --head --node-ip-address="$address" --port=6379 --dashboard-host=127.0.0.1 &
others=$((SLURM_JOB_NUM_NODES - 1))
if ((others > 0)); then
  srun --nodes="$others" --ntasks="$others" --exclude="$head" --output=/dev/null \
    "${start[@]}" --address="$RAY_ADDRESS" &
fi

timeout 600 python - <<'WAIT'
import os, time, ray
ray.init(logging_level="ERROR")
while len(ray.nodes()) < int(os.environ["SLURM_JOB_NUM_NODES"]):
    time.sleep(1)
WAIT
"$@"
