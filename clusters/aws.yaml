# Ray's cluster launcher on AWS: a CPU head, and spot GPU workers that scale from and to zero.
# Ray's security group admits only SSH from outside. The Jobs API is reached through an SSH tunnel.
cluster_name: distcl-cluster
auth_mode: token
metadata:
  results: s3://CHANGE-ME-BUCKET/distcl
  max_hours: 24  # this long after `distcl cluster up`, every machine ends itself
  price: unknown  # of one GPU machine for an hour
max_workers: 4
upscaling_speed: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false  # terminate nodes, so that no disk goes on costing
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
      InstanceType: m6i.xlarge
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      # `distcl cluster up` creates both profiles. They may use the results bucket and pull images from ECR,
      # and the head's may start and end this cluster's machines.
      IamInstanceProfile: {Name: distcl-cluster-us-west-2-head}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      ImageId: *image
      IamInstanceProfile: {Name: distcl-cluster-us-west-2-worker}
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}

# distcl itself travels with each job.
setup_commands:
  - pip install CHANGE-ME-REQUIREMENTS
head_setup_commands:
  - pip install boto3
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
