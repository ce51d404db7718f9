apiVersion: apps/v1
kind: Deployment
metadata:
  name: hyperset
spec:
  progressDeadlineSeconds: 86400 # new pods wait for the migration
  selector:
    matchLabels: {app: hyperset}
  template:
    metadata:
      labels: {app: hyperset}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 35 # the pause below, and 25 s to drain
      securityContext: {runAsNonRoot: true, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: api
          image: hyperset
          args: [serve, --host, 0.0.0.0, --port, "8000"] # one worker: scale by replicas
          ports:
            - {name: http, containerPort: 8000}
          envFrom:
            - secretRef: {name: hyperset}
          env:
            - {name: HYPERSET_HOME, value: /tmp/hyperset}
            - {name: HYPERSET_MODEL_MEMORY, value: 1GiB}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 3Gi}
          startupProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop: # until the service has stopped sending requests here
              exec: {command: [sleep, "5"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: scratch, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: hyperset
spec:
  selector: {app: hyperset}
  ports:
    - {name: http, port: 80, targetPort: http}
