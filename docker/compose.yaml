# See docs/docker.md.
name: penult

x-common: &common
  image: penult-analysis
  pull_policy: never
  user: ${PENULT_USER:-10001}
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes:
    - &runs
      type: bind
      source: ${PENULT_RUNS:?set it to the absolute path of your folder of runs}
      target: /runs
      read_only: true
      bind: {create_host_path: false}
    - &cache {type: volume, source: cache, target: /cache}
    - &temporary {type: volume, target: /tmp}

# Dask runs whatever code it is sent, so the cluster has a network of its own, and publishes no port.
x-cluster: &cluster
  <<: *common
  profiles: [cluster]
  networks: [cluster]
  # Passed on where they are set, for an archive on S3.
  environment: [AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN, AWS_REGION, AWS_ENDPOINT_URL]

services:
  service:
    <<: *common
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: analysis
    command: [serve, /runs, --host, 0.0.0.0, --port, "8000"]
    environment:
      PENULT_TOKEN: ${PENULT_TOKEN:-}  # if empty, the service makes one and prints it
    ports: ["${PENULT_LISTEN:-127.0.0.1:8000}:8000"]
    healthcheck:
      test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
      interval: 15s
      timeout: 5s
      start_period: 30s
    restart: unless-stopped

  scheduler:
    <<: *cluster
    entrypoint: [dask]
    command: [scheduler, --host, 0.0.0.0, --port, "8786", --no-dashboard, --dashboard-address, "127.0.0.1:8787"]
    healthcheck:
      test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8787); c.request('GET', '/health'); exit(c.getresponse().status != 200)"]
      interval: 5s
      timeout: 5s
      start_period: 30s
    restart: unless-stopped

  worker:
    <<: *cluster
    entrypoint: [dask]
    command: [worker, "tcp://scheduler:8786", --nthreads, "1", --no-dashboard]
    depends_on:
      scheduler: {condition: service_healthy}
    deploy:
      replicas: ${PENULT_WORKERS:-2}
    restart: unless-stopped

  batch:
    <<: *cluster
    profiles: [batch]
    entrypoint: [penult, batch, --scheduler, "tcp://scheduler:8786", -o, /out]
    command: [/runs]
    volumes:
      - *runs
      - *cache
      - *temporary
      - type: bind
        source: ${PENULT_OUT:-./results}
        target: /out
        bind: {create_host_path: false}

networks:
  cluster:

volumes:
  cache:
