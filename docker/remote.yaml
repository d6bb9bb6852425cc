# Laid over compose.yaml on a further machine, whose worker reaches the stack through an SSH tunnel.
services:
  worker:
    build: { context: .., dockerfile: docker/Dockerfile }
    network_mode: host
    extra_hosts: &tunnel [airflow=127.0.0.1, mlflow=127.0.0.1, postgres=127.0.0.1, redis=127.0.0.1, s3=127.0.0.1]
    depends_on: !reset {}
    deploy:
      replicas: 1 # it goes by the machine's name; TILLWISE_WORKER_SLOTS sets how much it takes on

  gpu-worker:
    network_mode: host
    extra_hosts: *tunnel
    depends_on: !reset {}
