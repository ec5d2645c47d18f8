# A whole fleet service on one machine: three NATS servers, S3, three workers and the web page.
# ../README.md says how to make the .env file that holds the secrets.
name: fleetprof

x-nats: &nats
  image: nats:2.15-alpine
  command: [--config, /etc/fleetprof-nats/cluster.conf]
  restart: unless-stopped

x-nats-environment: &nats-environment
  NATS_LISTEN: 0.0.0.0:4222
  NATS_CLUSTER_LISTEN: 0.0.0.0:6222
  NATS_STORE: /data
  NATS_WORKER_PASSWORD: ${NATS_WORKER_PASSWORD:?}
  NATS_HOST_PASSWORD: ${NATS_HOST_PASSWORD:?}
  NATS_ROUTE_PASSWORD: ${NATS_ROUTE_PASSWORD:?}
  NATS_ROUTES: >-
    ["nats://route:${NATS_ROUTE_PASSWORD}@nats-1:6222",
    "nats://route:${NATS_ROUTE_PASSWORD}@nats-2:6222",
    "nats://route:${NATS_ROUTE_PASSWORD}@nats-3:6222"]

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?}

x-fleetprof: &fleetprof
  build: {context: ../.., dockerfile: deploy/Containerfile}
  restart: unless-stopped
  # A worker commits what it has before it exits.
  stop_grace_period: 90s
  depends_on:
    nats-1: {condition: service_started}
    nats-2: {condition: service_started}
    nats-3: {condition: service_started}
    bucket: {condition: service_completed_successfully}
  environment:
    <<: *s3-keys
    AWS_EC2_METADATA_DISABLED: "true"
    FLEETPROF_STORE: s3://profiles/fleet?endpoint=http://s3:8333
    FLEETPROF_NATS: nats://worker:${NATS_WORKER_PASSWORD}@nats-1:4222,nats://worker:${NATS_WORKER_PASSWORD}@nats-2:4222,nats://worker:${NATS_WORKER_PASSWORD}@nats-3:4222
    FLEETPROF_SHARDS: "6"
    FLEETPROF_REPLICAS: "3"
    FLEETPROF_RETAIN: 90d
    FLEETPROF_RETAIN_HOURLY: 14d
    FLEETPROF_RETAIN_MINUTES: 2d
    FLEETPROF_RETAIN_CODE: 2d
    FLEETPROF_LISTEN: :4040
    FLEETPROF_READ_TOKEN: ${FLEETPROF_READ_TOKEN:?}
    FLEETPROF_WRITE_TOKEN: ${FLEETPROF_WRITE_TOKEN:?}

services:
  nats-1:
    <<: *nats
    environment: {<<: *nats-environment, NATS_NAME: nats-1}
    volumes: [../nats:/etc/fleetprof-nats:ro, nats-1:/data]
    ports: ["127.0.0.1:4222:4222"]
  nats-2:
    <<: *nats
    environment: {<<: *nats-environment, NATS_NAME: nats-2}
    volumes: [../nats:/etc/fleetprof-nats:ro, nats-2:/data]
    ports: ["127.0.0.1:4223:4222"]
  nats-3:
    <<: *nats
    environment: {<<: *nats-environment, NATS_NAME: nats-3}
    volumes: [../nats:/etc/fleetprof-nats:ro, nats-3:/data]
    ports: ["127.0.0.1:4224:4222"]

  s3:
    image: chrislusf/seaweedfs:4.18
    command: [server, -s3, -dir=/data, -ip=s3, -ip.bind=0.0.0.0, -master.telemetry=false, -master.volumeSizeLimitMB=1024, -volume.max=0]
    environment: *s3-keys
    restart: unless-stopped
    volumes: [s3:/data]
  bucket:
    image: curlimages/curl:8.11.1
    depends_on: [s3]
    environment: *s3-keys
    entrypoint: [sh, -c]
    # 409 means that the bucket is there already.
    command:
      - >-
        until curl -s -o /dev/null -w '%{http_code}' -X PUT --aws-sigv4 aws:amz:us-east-1:s3
        --user "$$AWS_ACCESS_KEY_ID:$$AWS_SECRET_ACCESS_KEY" http://s3:8333/profiles | grep -qE '200|409';
        do sleep 1; done

  worker:
    <<: *fleetprof
    build: {context: ../.., dockerfile: deploy/Containerfile, target: worker}
    command: [worker]
    deploy: {replicas: 3}
  serve:
    <<: *fleetprof
    command: [serve]
    ports: ["127.0.0.1:4040:4040"]

volumes:
  nats-1:
  nats-2:
  nats-3:
  s3:
