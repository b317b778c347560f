# A KubeRay RayJob. Build the image from rayproject/ray:2.61.0-py311-gpu, with the checkout in /recray
# and `pip install ".[vllm]"` run there. Give the service account access to the bucket.
# The GPU nodes need NVIDIA driver 580 or later. Keep minReplicas above 0: recray counts only the pods that are up.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: recray
spec:
  entrypoint: recray run /recray/jobs/movielens.yaml out=s3://my-bucket/runs/movielens llm.engine=vllm
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          serviceAccountName: recray
          containers:
            - name: head
              image: my-registry/recray:0.1.0
              resources:
                limits: {cpu: "8", memory: 32Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: recray
            containers:
              - name: worker
                image: my-registry/recray:0.1.0
                resources:
                  limits: {cpu: "8", memory: 48Gi, nvidia.com/gpu: "1"}
