# A Ray cluster for perdure on AWS: `ray up cluster.yaml`, from this folder. See docs/deploy.md.
cluster_name: perdure
max_workers: 10
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  # Losing a node should cost its actors one restart, and not leave a stopped machine behind.
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py311-cpu
  container_name: ray

head_node_type: head
available_node_types:
  head:
    # No actor runs here, so no tool can starve Ray's own services.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.large
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 256}  # Ray's own choice for its default image
  worker:
    # With two, the actors of a lost node have somewhere to go at once.
    min_workers: 2
    max_workers: 10
    resources: {}  # as many as the machine has
    node_config:
      InstanceType: m6i.xlarge
      BlockDeviceMappings: *disk

# Add your own code, and install it below: every node has to import the agents' modules.
file_mounts:
  ~/perdure: .
rsync_exclude: ["**/.git", "**/.venv", "**/.cache", "**/.perdure", "**/.env"]
setup_commands:
  - pip install "$HOME/perdure[postgres]"

# By default Ray takes about a minute to give up on a silent node. With these it takes 8 s.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536;
    RAY_health_check_period_ms=1000
    RAY_health_check_timeout_ms=1500
    RAY_health_check_failure_threshold=3
    ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
