# Ray's cluster launcher on Google Cloud: a CPU head, and spot GPU workers that scale from and to zero.
# This adds no firewall rule. The Jobs API is reached through an SSH tunnel.
cluster_name: distcl-cluster
auth_mode: token
metadata:
  results: gs://CHANGE-ME-BUCKET/distcl
  max_hours: 24  # this long after `distcl cluster up`, Google deletes every machine
  price: unknown  # of one GPU machine for an hour
max_workers: 4
upscaling_speed: 4
idle_timeout_minutes: 5

provider:
  type: gcp
  project_id: CHANGE-ME-PROJECT
  region: us-central1
  availability_zone: us-central1-a
  cache_stopped_nodes: false  # delete nodes, so that no disk goes on costing
auth:
  ssh_user: ubuntu
docker:
  container_name: ray
  head_image: rayproject/ray:2.61.0-py311-cpu
  image: rayproject/ray:2.61.0-py311-gpu
  run_options: ["--ulimit nofile=65536:65536"]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # keeps trials off the driver's machine
    node_config:
      machineType: n2-standard-4
      disks: &disks
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 200
            diskType: zones/us-central1-a/diskTypes/pd-balanced  # G2 and A3 machines refuse the default
            sourceImage: projects/deeplearning-platform-release/global/images/family/common-cu129-ubuntu-2204-nvidia-580
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      machineType: g2-standard-8
      disks: *disks
      scheduling: {provisioningModel: SPOT, instanceTerminationAction: DELETE, onHostMaintenance: TERMINATE}
      # `ray up` makes this account for the head. It may use every bucket of the project.
      serviceAccounts:
        - email: ray-autoscaler-sa-v1@CHANGE-ME-PROJECT.iam.gserviceaccount.com
          scopes: [https://www.googleapis.com/auth/devstorage.read_write]

# Not every Deep Learning VM image comes with Docker.
initialization_commands:
  - >-
    command -v docker || (sudo apt-get update && sudo apt-get install -y docker.io nvidia-container-toolkit &&
    sudo nvidia-ctk runtime configure --runtime=docker && sudo systemctl restart docker)
  - sudo usermod -aG docker $USER
# distcl itself travels with each job.
setup_commands:
  - pip install CHANGE-ME-REQUIREMENTS
head_setup_commands:
  - pip install google-api-python-client cryptography
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
