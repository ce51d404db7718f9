# For an image built with --build-arg 'EXTRAS=[cuda]'. Each replica takes one GPU, so there is
# one until you scale it, and a rollout stops a pod before it starts the next.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
images:
  - name: hyperset-cuda # set newName to where you pushed that image
    newTag: 0.3.0.dev0
patches:
  - patch: |
      $patch: delete
      apiVersion: autoscaling/v2
      kind: HorizontalPodAutoscaler
      metadata:
        name: hyperset
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: hyperset
      spec:
        strategy:
          rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: api
                image: hyperset-cuda
                env:
                  - {name: HYPERSET_DEVICE, value: cuda}
                resources:
                  limits: {nvidia.com/gpu: 1, memory: 6Gi}
