# A Ray cluster for perdure on Kubernetes, with KubeRay 1.6 or later. See docs/deploy.md.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: perdure
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 600
  headGroupSpec:
    rayStartParams:
      # No actor runs here, so no tool can starve Ray's own services.
      num-cpus: "0"
    template:
      spec:
        containers:
          - name: ray-head
            # Yours: rayproject/ray:2.61.0-py311-cpu with perdure[postgres] and your agents added.
            image: &image perdure-app:1
            env:
              # By default Ray takes about a minute to give up on a silent node. With these, 8 s.
              - {name: RAY_health_check_period_ms, value: "1000"}
              - {name: RAY_health_check_timeout_ms, value: "1500"}
              - {name: RAY_health_check_failure_threshold, value: "3"}
            envFrom:
              # PERDURE_STORE, PERDURE_TOKEN and the models' keys. Only drivers need them.
              - secretRef: {name: perdure}
            resources:
              requests: {cpu: "2", memory: 8Gi}
              limits: {cpu: "2", memory: 8Gi}
  workerGroupSpecs:
    - groupName: workers
      # With two, the actors of a lost pod have somewhere to go at once.
      replicas: 2
      minReplicas: 2
      maxReplicas: 10
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: ray-worker
              image: *image
              resources:
                requests: {cpu: "4", memory: 8Gi}
                limits: {cpu: "4", memory: 8Gi}
