# A KubeRay (1.6 or later) RayJob, which has a cluster of its own for as long as it runs.
# `distcl submit` names it, sets its entrypoint and mounts distcl and your files into its pods.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: distcl-cluster
  annotations:
    distcl/results: s3://CHANGE-ME-BUCKET/distcl
    distcl/price: unknown  # of one worker pod for an hour
spec:
  entrypoint: distcl --version
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 120
  activeDeadlineSeconds: 86400
  backoffLimit: 2  # if the head is lost, a new cluster resumes the job
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {idleTimeoutSeconds: 300}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          containers:
            - name: head
              image: CHANGE-ME-IMAGE  # built from distcl's Dockerfile
              # The bucket's keys, such as AWS_ACCESS_KEY_ID. Not needed with workload identity.
              envFrom: &keys
                - secretRef: {name: distcl-storage, optional: true}
              resources:
                requests: {cpu: "2", memory: 12Gi}
                limits: {memory: 12Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            affinity: {}
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: CHANGE-ME-IMAGE
                envFrom: *keys
                resources:
                  limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: 1}
