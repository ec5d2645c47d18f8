apiVersion: apps/v1
kind: Deployment
metadata:
  name: serve
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: serve}
  template:
    metadata:
      labels: {app.kubernetes.io/name: serve}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 90
      securityContext: {runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532}
      containers:
        - name: serve
          image: fleetprof
          args: [serve]
          envFrom:
            - configMapRef: {name: fleetprof}
            - secretRef: {name: fleetprof}
          env:
            - {name: FLEETPROF_NATS, value: "nats://worker:$(NATS_WORKER_PASSWORD)@nats:4222"}
          ports:
            - {name: http, containerPort: 4040}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 6
          resources:
            requests: {cpu: "1", memory: 768Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /data}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: cache, emptyDir: {}}
        - {name: scratch, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: serve
spec:
  selector: {app.kubernetes.io/name: serve}
  # The page's snapshot of the samples is in one server's memory.
  sessionAffinity: ClientIP
  ports:
    - {name: http, port: 4040}
