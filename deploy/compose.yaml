# deploy/make-secrets
# docker compose -f deploy/compose.yaml up --scale worker=4
# Add --profile monitoring for Prometheus and Grafana, or --profile gpu for workers on GPUs.
# To score requests: MODEL=runs/HASH docker compose -f deploy/compose.yaml up serve

x-daemon: &daemon
  image: flotilla
  pull_policy: never
  depends_on: &after-data
    data: {condition: service_completed_successfully}
  restart: on-failure:10
  stop_grace_period: 10m
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  secrets: [token]
  volumes:
    - state:/var/lib/flotilla
    - ${JOB:-../configs/service.yaml}:/etc/flotilla/job.yaml:ro
  healthcheck:
    test: [CMD, ms-sched, health]
    interval: 10s
    timeout: 5s
    start_period: 10s

x-variables: &variables
  MS_SCHED_HOST: scheduler
  MS_SCHED_PORT: "8118"
  MS_WORKER_NUM: ${WORKERS:-1}  # With an elastic job, only the fewest with which it starts.
  MS_SERVER_NUM: ${SERVERS:-2}
  MS_CLUSTER_TOKEN_FILE: /run/secrets/token
  MS_HTTP_HOST: 0.0.0.0
  MS_HTTP_PORT: "9118"

services:
  data:  # It builds the image, and makes up a click log unless there is one.
    image: flotilla
    build: {context: .., dockerfile: deploy/Dockerfile, target: cpu}
    command:
      - sh
      - -c
      - test -e train.tsv || { worker generate part.tsv --rows ${ROWS:-2000000} --vocabulary 100000 && mv part.tsv train.tsv; }
    volumes: [state:/var/lib/flotilla]

  scheduler:
    <<: *daemon
    command: [ms-sched, /etc/flotilla/job.yaml, --output, "/var/lib/flotilla/runs/{job_hash}"]
    environment: {<<: *variables, MS_ROLE: MS_SCHED, MS_BIND_HOST: 0.0.0.0}
    ports: ["127.0.0.1:9118:9118"]
    depends_on:  # So that it is stopped first, and takes a checkpoint while the nodes are there.
      <<: *after-data
      pserver: {condition: service_started}
      worker: {condition: service_started}

  pserver:
    <<: *daemon
    command: [pserver]
    environment: {<<: *variables, MS_ROLE: MS_PSERVER}
    deploy:
      replicas: ${SERVERS:-2}

  worker:
    <<: *daemon
    command: [worker]
    environment: {<<: *variables, MS_ROLE: MS_WORKER}
    deploy:
      replicas: ${WORKERS:-2}

  gpu-worker:
    <<: *daemon
    profiles: [gpu]
    image: flotilla-cuda
    build: {context: .., dockerfile: deploy/Dockerfile, target: cuda}
    command: [worker, --set, trainer.device=cuda]
    environment: {<<: *variables, MS_ROLE: MS_WORKER}
    shm_size: 1gb
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

  serve:
    <<: *daemon
    profiles: [serve]
    command: [worker, serve, "/var/lib/flotilla/${MODEL:-model}"]
    environment: {MS_CLUSTER_TOKEN_FILE: /run/secrets/token, MS_HTTP_HOST: 0.0.0.0, MS_HTTP_PORT: "8000"}
    volumes: ["state:/var/lib/flotilla:ro"]
    ports: ["127.0.0.1:8000:8000"]

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v2.53.0
    secrets: [password]
    volumes: [./monitoring:/etc/prometheus:ro]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:11.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/flotilla/dashboard.json
    volumes:
      - ./monitoring/datasource.yml:/etc/grafana/provisioning/datasources/flotilla.yml:ro
      - ./monitoring/dashboard.json:/etc/flotilla/dashboard.json:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  state:

secrets:
  token: {file: secrets/token}
  password: {file: secrets/password}
