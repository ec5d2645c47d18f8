apiVersion: v1
kind: ServiceAccount
metadata:
  name: agent
---
# For --pod-label alone.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetprof-agent
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleetprof-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fleetprof-agent}
subjects:
  - {kind: ServiceAccount, name: agent, namespace: fleetprof}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: agent
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: agent}
    spec:
      # The agent reaches every container's binaries through /proc/PID.
      hostPID: true
      serviceAccountName: agent
      enableServiceLinks: false
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: fleetprof-agent
          args:
            - --label=host=$(NODE_NAME)
            - --service-from=env,container,unit,process
            - --pod-label=app=app.kubernetes.io/name
            - --spool=/spool
            - --log-format=json
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NATS_HOST_PASSWORD, valueFrom: {secretKeyRef: {name: fleetprof, key: NATS_HOST_PASSWORD}}}
            - {name: FLEETPROF_NATS, value: "nats://host:$(NATS_HOST_PASSWORD)@nats:4222"}
          resources:
            requests: {cpu: 10m, memory: 48Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            # The runtime's default profiles forbid perf_event_open, and reading other containers' files and memory.
            seccompProfile: {type: Unconfined}
            appArmorProfile: {type: Unconfined}
            capabilities:
              drop: [ALL]
              add: [PERFMON, SYS_ADMIN, SYS_PTRACE, DAC_READ_SEARCH, SYSLOG, IPC_LOCK]
          volumeMounts:
            - {name: spool, mountPath: /spool}
      volumes:
        # On the node, so that what is not yet acknowledged outlives the pod.
        - {name: spool, hostPath: {path: /var/lib/fleetprof/spool, type: DirectoryOrCreate}}
