# Needs a secret named hyperset, with HYPERSET_DATABASE_URL, HYPERSET_API_KEY and HYPERSET_ADMIN_KEY.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [migration.yaml, api.yaml, autoscaler.yaml, refresh.yaml]
images:
  - name: hyperset # set newName to where you pushed the Dockerfile's image
    newTag: 0.3.0.dev0
  - name: hyperset-train # and to the image built with --build-arg 'EXTRAS=[train]'
    newTag: 0.3.0.dev0
