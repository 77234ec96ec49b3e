# A search on one machine that SkyPilot rents, on any cloud that it knows. In a distcl checkout:
#   sky launch clusters/skypilot.yaml --env RESULTS=s3://my-results/lvt
# Launching it again resumes the search. `--gpus A100:8` chooses another machine.
name: distcl
workdir: .

resources:
  accelerators: L4:1
  cpus: 4+
  memory: 16+
  autostop: {idle_minutes: 5, down: true}  # the machine ends with its search

envs:
  RESULTS: null  # an s3:// or gs:// URI, for which SkyPilot copies your credentials
  TUNE: cifar100 --budget 300

# --torch-backend chooses the build of torch that suits the machine's driver.
setup: |
  set -e
  command -v uv || pip install uv
  uv venv --allow-existing --python 3.11 ~/distcl-env
  uv pip install --python ~/distcl-env --torch-backend auto .

run: |
  set -e
  case "$RESULTS" in
    s3://* | gs://*) ;;
    *) echo "RESULTS must be an s3:// or gs:// URI, since this machine's disk ends with it." >&2; exit 2 ;;
  esac
  # shellcheck disable=SC2086
  ~/distcl-env/bin/distcl tune $TUNE --out "$RESULTS"
