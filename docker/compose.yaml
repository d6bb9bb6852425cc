# Tillwise for a team; see docs/team.md. `make team-up` writes the secrets to docker/.env and starts it.
# `make test-team` runs these same commands, settings and health checks as native processes.
name: tillwise

x-settings: &settings
  AIRFLOW__API__BASE_URL: ${TILLWISE_AIRFLOW_URL:-http://127.0.0.1:${TILLWISE_AIRFLOW_PORT:-8080}}
  AIRFLOW__API__SECRET_KEY: ${TILLWISE_AIRFLOW_KEY:?run make team-up}
  AIRFLOW__API_AUTH__JWT_SECRET: ${TILLWISE_JWT_KEY:?run make team-up}
  AIRFLOW__CELERY__BROKER_URL: redis://:${TILLWISE_REDIS_PASSWORD:?run make team-up}@redis:6379/0
  AIRFLOW__CELERY__WORKER_CONCURRENCY: ${TILLWISE_WORKER_SLOTS:-2}
  # Redis hands a task out again after this long, even one that is still running.
  AIRFLOW__CELERY_BROKER_TRANSPORT_OPTIONS__VISIBILITY_TIMEOUT: 604800
  AIRFLOW__CORE__AUTH_MANAGER: airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager
  AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://airflow:8080/execution/
  AIRFLOW__CORE__EXECUTOR: CeleryExecutor
  AIRFLOW__CORE__FERNET_KEY: ${TILLWISE_FERNET_KEY:?run make team-up}
  AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg://tillwise:${TILLWISE_POSTGRES_PASSWORD:?run make team-up}@postgres:5432/airflow
  AIRFLOW__LOGGING__LOGGING_CONFIG_CLASS: tillwise.orchestration.deploy.team.task_logs.LOGGING_CONFIG
  AIRFLOW__LOGGING__REMOTE_BASE_LOG_FOLDER: s3://tillwise/logs
  # A dead worker's running task is retried after a minute, where Airflow would wait five.
  AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT: 60
  AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT_DETECTION_INTERVAL: 5
  # A task that it had taken but not begun looks like one waiting for a free worker. Both are sent again,
  # as often as it takes, where Airflow would wait ten minutes and fail the third wait.
  AIRFLOW__SCHEDULER__NUM_STUCK_IN_QUEUED_RETRIES: 100000
  AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT: 90
  AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT_CHECK_INTERVAL: 5
  AWS_ACCESS_KEY_ID: tillwise
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_SECRET_ACCESS_KEY: ${TILLWISE_S3_KEY:?run make team-up}
  MLFLOW_TRACKING_PASSWORD: ${TILLWISE_PIPELINE_PASSWORD:?run make team-up}
  MLFLOW_TRACKING_USERNAME: pipeline
  OMP_WAIT_POLICY: PASSIVE
  TILLWISE_GPU_QUEUE: ${TILLWISE_GPU_QUEUE:-}
  TILLWISE_MLFLOW_URL: ${TILLWISE_MLFLOW_URL:-http://127.0.0.1:${TILLWISE_MLFLOW_PORT:-5000}}
  TILLWISE_MODELS: /models
  TILLWISE_STORE: s3://tillwise/store
  TILLWISE_STUDY_DB: postgresql+psycopg://tillwise:${TILLWISE_POSTGRES_PASSWORD}@postgres:5432/optuna
  TILLWISE_SWEEP_SHARES: ${TILLWISE_SWEEP_SHARES:-4}
  TILLWISE_TRACKING_URI: http://mlflow:5000
  TILLWISE_UPLOAD_MB: ${TILLWISE_UPLOAD_MB:-}

x-build: &build
  context: ..
  dockerfile: docker/Dockerfile

x-tillwise: &tillwise
  image: tillwise:cpu
  pull_policy: never # so that a stranger's image of our name is never taken
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  entrypoint: [python, -m, tillwise.orchestration.deploy.team.entrypoint]
  environment: *settings
  volumes:
    - ${TILLWISE_MODELS:-../models}:/models:ro
  depends_on: &prepared
    prepare: { condition: service_completed_successfully }
    redis: { condition: service_healthy }

x-light-check: &light-check { interval: 5s, timeout: 10s, retries: 6, start_period: 3m }
x-heavy-check: &heavy-check { interval: 30s, timeout: 60s, retries: 3, start_period: 3m }

x-worker: &worker
  <<: *tillwise
  depends_on:
    <<: *prepared
    airflow: { condition: service_healthy }
    mlflow: { condition: service_healthy }
  healthcheck:
    <<: *heavy-check
    test:
      - CMD-SHELL
      - CELERY_BROKER_URL=$$AIRFLOW__CELERY__BROKER_URL celery inspect ping --timeout 10 --destination celery@$$HOSTNAME

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    # The keepalives free the locks of a machine that has vanished, within a minute.
    command: postgres -c max_connections=300 -c tcp_keepalives_idle=30 -c tcp_keepalives_interval=10 -c tcp_keepalives_count=3
    environment:
      POSTGRES_PASSWORD: ${TILLWISE_POSTGRES_PASSWORD}
      POSTGRES_USER: tillwise
    ports: ["127.0.0.1:${TILLWISE_POSTGRES_PORT:-15432}:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *light-check
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, tillwise]

  redis:
    image: redis:7.2
    restart: unless-stopped
    command: redis-server /etc/redis.conf
    environment:
      REDISCLI_AUTH: ${TILLWISE_REDIS_PASSWORD}
    configs: [{ source: redis, target: /etc/redis.conf }]
    ports: ["127.0.0.1:${TILLWISE_REDIS_PORT:-16379}:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      <<: *light-check
      test: [CMD-SHELL, redis-cli -p 6379 ping | grep PONG]

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    entrypoint: [weed]
    # Only the S3 gateway asks for a key, so the rest stays on the container's own loopback.
    command: >-
      server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.ip.bind=0.0.0.0 -s3.port=8333
      -s3.config=/etc/s3.json -s3.iam=false -s3.port.iceberg=0 -master.peers=none -master.telemetry=false
      -master.volumeSizeLimitMB=256 -volume.max=0 -volume.preStopSeconds=0
    # Compose recreates a service when its environment changes, but not when the content of a config does.
    environment:
      TILLWISE_S3_KEY: ${TILLWISE_S3_KEY}
    configs: [{ source: s3, target: /etc/s3.json }]
    ports: ["127.0.0.1:${TILLWISE_S3_PORT:-8333}:8333"]
    volumes: ["s3:/data"]
    healthcheck:
      <<: *light-check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

  prepare:
    <<: *tillwise
    build: *build
    restart: "no"
    command: python -m tillwise.orchestration.deploy.team.prepare
    environment:
      <<: *settings
      TILLWISE_ADMIN_PASSWORD: ${TILLWISE_ADMIN_PASSWORD:?run make team-up}
    depends_on: &stores
      postgres: { condition: service_healthy }
      s3: { condition: service_healthy }

  mlflow:
    <<: *tillwise
    command: >-
      mlflow server --app-name basic-auth --host 0.0.0.0 --port 5000 --workers ${TILLWISE_MLFLOW_WORKERS:-1}
      --artifacts-destination s3://tillwise/mlflow
    environment:
      <<: *settings
      MLFLOW_AUTH_CONFIG_PATH: /etc/mlflow.ini
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg://tillwise:${TILLWISE_POSTGRES_PASSWORD}@postgres:5432/mlflow
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${TILLWISE_MLFLOW_KEY:?run make team-up}
      MLFLOW_SERVER_ALLOWED_HOSTS: mlflow:5000,127.0.0.1:*,localhost:*${TILLWISE_MLFLOW_HOST:+,$TILLWISE_MLFLOW_HOST}
      MLFLOW_SERVER_CORS_ALLOWED_ORIGINS: ${TILLWISE_MLFLOW_URL:-}
    configs: [{ source: mlflow, target: /etc/mlflow.ini }]
    ports: ["127.0.0.1:${TILLWISE_MLFLOW_PORT:-5000}:5000"]
    healthcheck:
      <<: *light-check
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:5000/health"]

  airflow:
    <<: *tillwise
    command: airflow api-server --host 0.0.0.0 --port 8080
    ports: ["127.0.0.1:${TILLWISE_AIRFLOW_PORT:-8080}:8080"]
    healthcheck:
      <<: *light-check
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8080/api/v2/version"]

  scheduler:
    <<: *tillwise
    command: airflow scheduler --skip-serve-logs
    environment:
      <<: *settings
      AIRFLOW__SCHEDULER__ENABLE_HEALTH_CHECK: "true"
      AIRFLOW__SCHEDULER__SCHEDULER_HEALTH_CHECK_SERVER_HOST: 127.0.0.1
      AIRFLOW__SCHEDULER__SCHEDULER_HEALTH_CHECK_SERVER_PORT: 8974
    healthcheck:
      <<: *light-check
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8974/health"]

  dag-processor:
    <<: *tillwise
    command: airflow dag-processor
    healthcheck:
      <<: *heavy-check
      test: [CMD, airflow, jobs, check, --job-type, DagProcessorJob, --local]

  worker:
    <<: *worker
    command: python -m tillwise.orchestration.deploy.launch celery worker --skip-serve-logs
    deploy:
      replicas: ${TILLWISE_WORKERS:-2}

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    image: tillwise:cuda
    build:
      <<: *build
      args: { VARIANT: cuda }
    command: >-
      python -m tillwise.orchestration.deploy.launch
      celery worker --skip-serve-logs --queues ${TILLWISE_GPU_QUEUE:-gpu} --concurrency 1
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

  # For docker/tillwise, which runs it as whoever calls.
  cli:
    <<: *tillwise
    profiles: [cli]
    restart: "no"
    environment:
      <<: *settings
      HOME: /tmp
    depends_on: *stores

configs:
  redis:
    content: |
      bind 0.0.0.0
      port 6379
      requirepass ${TILLWISE_REDIS_PASSWORD}
      appendonly yes
      dir /data
  s3:
    content: |
      {"identities": [{
        "name": "tillwise",
        "credentials": [{"accessKey": "tillwise", "secretKey": "${TILLWISE_S3_KEY}"}],
        "actions": ["Admin", "Read", "Write", "List", "Tagging"]
      }]}
  mlflow:
    content: |
      [mlflow]
      database_uri = postgresql+psycopg://tillwise:${TILLWISE_POSTGRES_PASSWORD}@postgres:5432/mlflow
      admin_username = admin
      default_permission = READ
      # Without it, every request would pay for hashing its password.
      auth_cache_ttl_seconds = 60

volumes:
  postgres:
  redis:
  s3:
