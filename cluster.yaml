# ray up cluster.yaml: a CPU head and autoscaled GPU workers on AWS, with S3 as their shared storage.
# Set the region, the subnet, the instance profile (it needs your bucket) and your VPC's range.
# The nodes have private addresses only, so run `ray up` from inside the VPC or over a VPN.
cluster_name: recray
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  use_internal_ips: true
  cache_stopped_nodes: false
  security_group:
    GroupName: recray
    IpPermissions:
      - {FromPort: 22, ToPort: 22, IpProtocol: tcp, IpRanges: [{CidrIp: 10.0.0.0/16}]}

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py311-gpu
  container_name: recray
  run_options: [--shm-size=8g]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # the driver runs here; the work goes to the workers
    node_config: &node
      InstanceType: m6i.4xlarge
      SubnetIds: [subnet-00000000000000000]
      IamInstanceProfile: {Name: recray}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 16, GPU: 1, "accelerator_type:A10G": 1}
    node_config:
      <<: *node
      InstanceType: g5.4xlarge

# Make the token first: ray get-auth-token --generate
file_mounts:
  ~/recray: .
  ~/.ray/auth_token: ~/.ray/auth_token
rsync_exclude: [.git, .venv, runs]

setup_commands:
  - cd ~/recray && pip install ".[vllm]"

head_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379
