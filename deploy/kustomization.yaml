# kubectl apply -k deploy
#
# It lies here, above kubernetes/, so that it can take the very NATS files that the tests run.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fleetprof

resources:
  - kubernetes/namespace.yaml
  - kubernetes/nats.yaml
  - kubernetes/worker.yaml
  - kubernetes/serve.yaml
  - kubernetes/agent.yaml

# Point these at your own registry.
images:
  - {name: fleetprof, newName: registry.example.com/fleetprof}
  - {name: fleetprof-worker, newName: registry.example.com/fleetprof-worker}
  - {name: fleetprof-agent, newName: registry.example.com/fleetprof-agent}

configMapGenerator:
  - name: nats
    files: [nats/common.conf, nats/cluster.conf]
  - name: fleetprof
    literals:
      - FLEETPROF_STORE=s3://profiles/fleet
      - AWS_REGION=us-east-1
      - FLEETPROF_SHARDS=8
      - FLEETPROF_REPLICAS=3
      - FLEETPROF_RETAIN=90d
      - FLEETPROF_RETAIN_HOURLY=14d
      - FLEETPROF_RETAIN_MINUTES=2d
      - FLEETPROF_RETAIN_CODE=2d
      - FLEETPROF_LISTEN=:4040
      - FLEETPROF_LOG_FORMAT=json

secretGenerator:
  - name: fleetprof
    envs: [secrets.env]
