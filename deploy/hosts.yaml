# Ray and Spark on a fixed list of hosts that have Docker: `ray up deploy/hosts.yaml`.
# Replace the addresses (the head's in four places), the user, the key and the image.
# Keep the hosts behind a firewall.
cluster_name: broadsheet
auth_mode: token

provider:
  type: local
  head_ip: 10.0.0.10
  worker_ips: [10.0.0.11, 10.0.0.12]

auth:
  ssh_user: broadsheet
  # `ray up` copies this key to the head, which starts the workers with it. Use a key that opens only these hosts.
  ssh_private_key: ~/.ssh/broadsheet

docker:
  image: YOUR_REGISTRY/broadsheet:YOUR_TAG
  container_name: broadsheet
  run_options:
    - --ulimit nofile=65536:65536
    - --volume /archive:/archive  # Sources and workspaces, if they are not in S3: the same share on every host.

head_start_ray_commands:
  - ray stop
  - broadsheet node spark master 10.0.0.10
  - >-
    SPARK_CONF_DIR=~/.broadsheet/spark BROADSHEET_SPARK_MASTER=spark://10.0.0.10:7077
    ray start --head --node-ip-address=10.0.0.10 --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - broadsheet node spark worker "$RAY_HEAD_IP"
  - ray start --address="$RAY_HEAD_IP:6379" --disable-usage-stats
