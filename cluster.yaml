# ray up cluster.yaml: a CPU head and autoscaled GPU workers on AWS, with S3 as their shared storage.
# Set the region and the image, subnet, group and profiles under `node_config`, as docs/cluster.md says.
# The nodes have private addresses only, so run `ray up` from inside the VPC or over a VPN.
cluster_name: recray
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  use_internal_ips: true
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  # torch and vLLM bring their own CUDA libraries, and the driver is the machine's.
  image: rayproject/ray:2.61.0-py311-gpu
  container_name: recray
  run_options: [--shm-size=8g]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # the driver runs here; the work goes to the workers
    node_config: &node
      InstanceType: m6i.4xlarge
      # Ubuntu with Docker, NVIDIA's container toolkit and driver 580 or later. Ray's default image is too old.
      ImageId: ami-00000000000000000
      # It needs a route out, such as a NAT gateway, for the image, the packages and the model.
      SubnetIds: [subnet-00000000000000000]
      # All traffic between its members, and SSH from your own range. A group that Ray makes opens SSH to everyone.
      SecurityGroupIds: [sg-00000000000000000]
      # It replaces Ray's own role, so the head's must be able to start nodes: jobs/cluster/head-policy.json.
      IamInstanceProfile: {Name: recray-head}
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 16, GPU: 1, "accelerator_type:A10G": 1}
    node_config:
      <<: *node
      InstanceType: g5.4xlarge
      IamInstanceProfile: {Name: recray-worker} # the bucket only: jobs/cluster/worker-policy.json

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
