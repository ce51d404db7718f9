# The API's pods exit, and are restarted, until this has run. It has no deadline, as a large store takes long.
apiVersion: batch/v1
kind: Job
metadata:
  name: hyperset-migrate
spec:
  ttlSecondsAfterFinished: 60 # a job cannot be changed, so it makes way for the next release's
  template:
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: migrate
          image: hyperset
          args: [db, upgrade]
          envFrom:
            - secretRef: {name: hyperset}
          env:
            - {name: HYPERSET_HOME, value: /tmp/hyperset}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: scratch, emptyDir: {}}
