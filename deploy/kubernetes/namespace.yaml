apiVersion: v1
kind: Namespace
metadata:
  name: fleetprof
  labels:
    # The agent needs the host's processes.
    pod-security.kubernetes.io/enforce: privileged
