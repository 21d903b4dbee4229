# Redis, two coordinators, the API, and as many workers as you ask for: docker compose up --build --scale worker=3
# It needs WAVEGRAPH_API_TOKEN. docs/deploying.md explains the variables.
name: wavegraph

x-process: &process
  build:
    context: .
    dockerfile: ops/Dockerfile
  init: true
  restart: unless-stopped
  depends_on:
    redis:
      condition: service_healthy
  volumes:
    - blobs:/blobs
  environment: &settings
    WAVEGRAPH_URL: redis://:${REDIS_PASSWORD:-wavegraph}@redis:6379/0
    WAVEGRAPH_BLOBS: /blobs
    WAVEGRAPH_ARCHIVE: ${WAVEGRAPH_ARCHIVE:-}
    WAVEGRAPH_ENCRYPTION_KEYS: ${WAVEGRAPH_ENCRYPTION_KEYS:-}
    WAVEGRAPH_GRACE_SECONDS: "25"
    WAVEGRAPH_LOG_FORMAT: ${WAVEGRAPH_LOG_FORMAT:-text}

x-health: &health
  interval: 15s
  timeout: 10s
  retries: 3
  start_period: 30s

services:
  redis:
    image: redis:8
    command: [redis-server, /etc/wavegraph/redis.conf, --requirepass, "${REDIS_PASSWORD:-wavegraph}"]
    restart: unless-stopped
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:-wavegraph}
    ports:
      - 127.0.0.1:${REDIS_PORT:-6379}:6379
    volumes:
      - ./ops/redis.conf:/etc/wavegraph/redis.conf:ro
      - runs:/data
    healthcheck:
      <<: *health
      test: [CMD, redis-cli, -e, ping] # -e: an error, such as LOADING, fails the check
      interval: 2s

  coordinator:
    <<: *process
    command: [wavegraph, coordinator]
    deploy:
      replicas: 2
    healthcheck:
      <<: *health
      test: [CMD, wavegraph, health, coordinator]

  worker:
    <<: *process
    command: [wavegraph, worker, "${GRAPHS_MODULE:-words}", --concurrency, "${WORKER_SLOTS:-4}"]
    working_dir: /graphs
    volumes:
      - ${GRAPHS_FOLDER:-./ops/graphs}:/graphs:ro
      - blobs:/blobs
    stop_grace_period: 35s # WAVEGRAPH_GRACE_SECONDS, and time to hand back what did not finish
    healthcheck:
      <<: *health
      test: [CMD, wavegraph, health, worker]

  api:
    <<: *process
    command: [wavegraph, serve, --host, 0.0.0.0, --port, "8421"]
    environment:
      <<: *settings
      WAVEGRAPH_API_TOKEN: ${WAVEGRAPH_API_TOKEN:?put a long random token in .env, as docs/deploying.md shows}
      WAVEGRAPH_API_READ_TOKEN: ${WAVEGRAPH_API_READ_TOKEN:-}
      WAVEGRAPH_API_SIGNAL_TOKEN: ${WAVEGRAPH_API_SIGNAL_TOKEN:-}
      WAVEGRAPH_API_TOKENS: ${WAVEGRAPH_API_TOKENS:-}
      WAVEGRAPH_API_ORIGINS: ${WAVEGRAPH_API_ORIGINS:-}
      WAVEGRAPH_STREAM_SECRETS: ${WAVEGRAPH_STREAM_SECRETS:-}
    ports:
      - 127.0.0.1:${API_PORT:-8421}:8421
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8421/v1/ready')"]

volumes:
  runs:
  blobs:
