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
# distcl/results: CHANGE-ME-BUCKET
# distcl/price: unknown  # of one node for an hour
set -euo pipefail

export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN

# Other jobs may share a node, so Ray gets a folder of its own and no fixed port.
export RAY_TMPDIR="/tmp/ray-$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}"
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
address=$(python -c 'import socket, sys; print(socket.gethostbyname(sys.argv[1]))' "${nodes[0]}")
port=$(python -c 'import socket; print(socket.create_server(("", 0)).getsockname()[1])')
export RAY_ADDRESS="$address:$port"
log="$PWD/ray-$SLURM_JOB_ID.log"
: >"$log"

start_ray() {
  # Each step counts the GPUs that it can see. The job's own count may include all of the node's.
  # shellcheck disable=SC2016
  srun --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --nodelist="$1" bash -c '
    IFS=, read -ra gpus <<<"${CUDA_VISIBLE_DEVICES:-}"
    exec ray start --block --num-gpus="${#gpus[@]}" "$@"' ray --num-cpus="$SLURM_CPUS_PER_TASK" \
    --dashboard-agent-listen-port=0 --min-worker-port=0 --max-worker-port=0 "${@:2}" >>"$log" 2>&1 &
}

trap 'jobs -p | xargs -r kill 2>/dev/null' EXIT
trap : TERM  # on scancel or a requeue, the command gets time to wind up
start_ray "${nodes[0]}" --head --node-ip-address="$address" --port="$port" --include-dashboard=false
for node in "${nodes[@]:1}"; do
  start_ray "$node" --address="$RAY_ADDRESS"
done

timeout 600 python - >>"$log" 2>&1 <<'WAIT' &
import os, time, ray
while not ray.is_initialized() or len(ray.nodes()) < int(os.environ["SLURM_JOB_NUM_NODES"]):
    time.sleep(1)
    try:
        ray.init(logging_level="ERROR", ignore_reinit_error=True)
    except ConnectionError:
        pass
WAIT
# The first to end is either that wait, or a Ray that has failed.
if ! wait -n; then
  echo "Ray did not start on every node. The end of $log:"
  tail -n 30 "$log"
  exit 1
fi
"$@"
