# Ray and Spark on AWS: `ray up cluster.yaml`. docs/clusters.md says what to create first.
# Replace the image, the AMI, the security group and the region.
cluster_name: broadsheet
auth_mode: token  # `ray up` gives every node this machine's token. Spark's secret follows from it.
max_workers: 80
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  use_internal_ips: false  # true for private subnets, which this machine must then be able to reach.
  cache_stopped_nodes: false  # Spot instances cannot be stopped.

auth:
  ssh_user: ubuntu

docker:
  image: YOUR_REGISTRY/broadsheet:YOUR_TAG
  container_name: broadsheet
  run_options: [--ulimit nofile=65536:65536]

head_node_type: head
available_node_types:
  head:  # Drivers and masters. It takes no other work, and must not be a spot instance.
    resources: {CPU: 0}
    node_config:
      <<: &every_node
        # One with Docker and NVIDIA's driver 580 or newer, such as the Deep Learning Base GPU AMI. Ray's is too old.
        ImageId: ami-00000000000000000
        # Without a group of your own, Ray makes one that opens SSH to the world.
        SecurityGroupIds: [sg-00000000000000000]
        MetadataOptions: {HttpTokens: required, HttpPutResponseHopLimit: 2}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 300, VolumeType: gp3, Encrypted: true}
      InstanceType: m7i.2xlarge
      IamInstanceProfile: {Name: broadsheet-head}

  spark:  # They also decode. Ray does not see Spark's load, so their number is fixed.
    min_workers: 2
    max_workers: 2
    resources: {CPU: 16}
    worker_setup_commands: [touch ~/.spark-worker]
    node_config:
      <<: *every_node
      InstanceType: m7i.4xlarge
      IamInstanceProfile: &worker_role {Name: broadsheet-worker}

  # The spot types come in pairs with equal `resources`. The autoscaler considers availability only to break a tie, so
  # without an equal alternative it would keep requesting a type that has no capacity.
  decode:  # Losing one costs only the shards that it was decoding.
    min_workers: 0
    max_workers: 7
    resources: {CPU: 64}
    node_config:
      <<: *every_node
      InstanceType: c7i.16xlarge
      IamInstanceProfile: *worker_role
      InstanceMarketOptions: &spot {MarketType: spot}

  decode-amd:
    min_workers: 0
    max_workers: 7
    resources: {CPU: 64}
    node_config:
      <<: *every_node
      InstanceType: c6a.16xlarge
      IamInstanceProfile: *worker_role
      InstanceMarketOptions: *spot

  gpu:  # Scoring loses the shards in flight, and training the minutes since its last checkpoint.
    min_workers: 0
    max_workers: 16
    resources: {CPU: 16, GPU: 1}
    node_config:
      <<: *every_node
      InstanceType: g6.4xlarge
      IamInstanceProfile: *worker_role
      InstanceMarketOptions: *spot

  gpu-a10g:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 16, GPU: 1}
    node_config:
      <<: *every_node
      InstanceType: g5.4xlarge
      IamInstanceProfile: *worker_role
      InstanceMarketOptions: *spot

  gpu-4:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 48, GPU: 4}
    node_config:
      <<: *every_node
      InstanceType: g6.12xlarge
      IamInstanceProfile: *worker_role
      InstanceMarketOptions: *spot

  gpu-4-a10g:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 48, GPU: 4}
    node_config:
      <<: *every_node
      InstanceType: g5.12xlarge
      IamInstanceProfile: *worker_role
      InstanceMarketOptions: *spot

setup_commands: []  # The image has everything. If the key were omitted, the launcher would install a nightly Ray.
head_setup_commands: []

# The Jobs API and the dashboard listen on loopback: `ray dashboard cluster.yaml` tunnels to them.
head_start_ray_commands:
  - ray stop
  - broadsheet node spark master "$(hostname -I | cut -d' ' -f1)"
  - >-
    SPARK_CONF_DIR=~/.broadsheet/spark BROADSHEET_SPARK_MASTER="spark://$(hostname -I | cut -d' ' -f1):7077"
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - '[ ! -e ~/.spark-worker ] || broadsheet node spark worker "$RAY_HEAD_IP"'
  - ray start --address="$RAY_HEAD_IP:6379" --disable-usage-stats
