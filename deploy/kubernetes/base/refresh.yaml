# Refreshes every live model, and deletes all but the newest 3 versions that a refresh published.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: hyperset-refresh
spec:
  schedule: "*/15 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0 # a corrupt batch fails every attempt, and the next run is the retry
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext: {runAsNonRoot: true, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
          containers:
            - name: refresh
              image: hyperset-train
              args: [refresh, --all, --keep, "3"]
              envFrom:
                - secretRef: {name: hyperset}
              env:
                - {name: HYPERSET_HOME, value: /tmp/hyperset}
              resources:
                requests: {cpu: "1", memory: 2Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: scratch, mountPath: /tmp}
          volumes:
            - {name: scratch, emptyDir: {}}
