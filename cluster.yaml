# An autoscaling AWS cluster that serves an agent of actors/. From this folder:
#
#     ray up cluster.yaml
#     ray attach cluster.yaml --port-forward 8000
#
# It needs ~/.rayagent.env and two instance profiles, which docs/operating/deploying.md describes.
# Ray's schema accepts this file, but it has not been launched on a real AWS account.
cluster_name: rayagent
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py311
  container_name: rayagent

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      InstanceType: m6i.xlarge
      IamInstanceProfile: {Name: rayagent-head}
      # The newest Ubuntu 24.04 with Docker and GPU drivers. Ray's default is Ubuntu 18.04.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      BlockDeviceMappings: &disk [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]
  worker:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: m6i.xlarge
      IamInstanceProfile: {Name: rayagent-worker}
      ImageId: *image
      BlockDeviceMappings: *disk

file_mounts:
  /home/ray/app: .
  /home/ray/.rayagent.env: ~/.rayagent.env
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [.gitignore]

setup_commands:
  - pip install --constraint /home/ray/app/constraints.txt '/home/ray/app[code,data,mcp,obstore,shell,vertex]'

# Every process on a node inherits the environment of its `ray start`. The idle threshold keeps
# Ray from ending the workers that the next burst of calls would have to start again.
head_start_ray_commands:
  # On a second `ray up`, this lets running writes finish before Ray stops.
  - serve shutdown --yes || true
  - ray stop
  - >-
    set -a; . /home/ray/.rayagent.env; set +a; ulimit -n 65536;
    RAY_idle_worker_killing_time_threshold_ms=60000
    RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD=0 RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP=0
    ray start --head --port=6379 --object-manager-port=8076 --metrics-export-port=8080
    --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
  - serve deploy /home/ray/app/deploy/serve.yaml

worker_start_ray_commands:
  - ray stop
  - >-
    set -a; . /home/ray/.rayagent.env; set +a; ulimit -n 65536;
    RAY_idle_worker_killing_time_threshold_ms=60000
    RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD=0 RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP=0
    ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --metrics-export-port=8080
