# One job on a cluster of its own, under KubeRay 1.6 or newer: `kubectl apply -f deploy/rayjob.yaml`.
# The service account gives access to S3. The cluster has a fixed size, and Spark jobs run embedded on its head.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: broadsheet-score
spec:
  entrypoint: broadsheet score ads -w s3://YOUR_BUCKET/work
  shutdownAfterJobFinishes: true
  backoffLimit: 2  # A new try scores only what is missing.
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0", num-gpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          serviceAccountName: broadsheet
          containers:
            - name: head
              image: YOUR_REGISTRY/broadsheet:YOUR_TAG
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 8
        minReplicas: 8
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: broadsheet
            containers:
              - name: worker
                image: YOUR_REGISTRY/broadsheet:YOUR_TAG
                resources:
                  limits: {cpu: "15", memory: 56Gi, nvidia.com/gpu: "1"}
