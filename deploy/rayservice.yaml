# For KubeRay 1.6 or later. It needs the image of deploy/Dockerfile, and a Secret and a
# ServiceAccount that are both named rayagent, which docs/operating/deploying.md describes.
# Ray's schemas accept what they cover of this file, but it has not been applied to a real cluster.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: rayagent
spec:
  serveConfigV2: |
    applications:
      - name: rayagent
        route_prefix: /
        import_path: rayagent.cli.serve:application
        args:
          target: /home/ray/app/actors/support.py
          replicas: 2
        runtime_env:
          env_vars:
            RAYAGENT_LOG_LEVEL: INFO
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {}
      template:
        spec:
          serviceAccountName: rayagent
          terminationGracePeriodSeconds: 90
          containers:
            - name: ray-head
              image: rayagent:0.2.0
              envFrom:
                - secretRef: {name: rayagent}
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
                - {name: metrics, containerPort: 8080}
              lifecycle:
                # Lets running writes finish, and hands the sessions to the next cluster.
                preStop:
                  exec: {command: [bash, -lc, serve shutdown --yes]}
    workerGroupSpecs:
      - groupName: workers
        replicas: 1
        minReplicas: 1
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: rayagent
            terminationGracePeriodSeconds: 120
            containers:
              - name: ray-worker
                image: rayagent:0.2.0
                envFrom:
                  - secretRef: {name: rayagent}
                env:
                  # On SIGTERM, Ray drains the node for up to this long.
                  - {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: "45"}
                resources:
                  requests: {cpu: "4", memory: 16Gi}
                  limits: {cpu: "4", memory: 16Gi}
                lifecycle:
                  # A cluster's pods are all deleted at once. Stay while the head drains this one.
                  preStop:
                    exec: {command: [sleep, "45"]}
