apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  replicas: 3
  selector:
    matchLabels: {app.kubernetes.io/name: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: worker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 90
      securityContext: {runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532}
      containers:
        - name: worker
          image: fleetprof-worker
          args: [worker]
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
            # Beside --memory, 512 MiB, a worker needs room to index a large binary.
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
