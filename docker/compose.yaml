# A match with a policy server, its state store, an HFO server and a player. docs/containers.md has the commands.
name: matchfit

x-matchfit: &matchfit
  image: matchfit:cpu
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  environment: &environment
    MATCHFIT_TOKEN: ${MATCHFIT_TOKEN:?set MATCHFIT_TOKEN to a secret of your choice}
    MATCHFIT_TRUSTED_NETWORK: "1" # The token stays on the containers' network and on loopback.

x-policies: &policies
  <<: *matchfit
  environment:
    <<: *environment
    MATCHFIT_STATE_STORE: redis://store:6379
    MATCHFIT_STATE_STORE_PASSWORD: ${MATCHFIT_TOKEN}
  depends_on: [store]
  healthcheck:
    test: [CMD, matchfit, doctor, --probe, "127.0.0.1:50051"]
    interval: 3s
    start_period: 60s

services:
  store:
    <<: *matchfit
    entrypoint: [redis-server]
    command: [--save, "", --maxmemory, 512mb, --requirepass, "${MATCHFIT_TOKEN}"]

  policies:
    <<: *policies
    command: [serve, --http-port, "8000"]
    ports: ["127.0.0.1:${POLICY_PORT:-50051}:50051", "127.0.0.1:${HTTP_PORT:-8000}:8000"]

  hfo:
    <<: *matchfit
    environment: {MATCHFIT_TRUSTED_NETWORK: "1"}
    command: hfo-server --no-logging --offense-agents 1 --defense-npcs 1 --fullstate --frames-per-trial 500 --trials ${TRIALS:-100}
    ports: ["127.0.0.1:${HFO_PORT:-6000}:6000/udp"]
    healthcheck:
      test: [CMD, matchfit, doctor, --probe-hfo, "6000"]
      interval: 3s
      start_period: 60s

  player:
    <<: *matchfit
    command: play grpc://policies:50051/hppo-keeper --host hfo
    depends_on:
      policies: {condition: service_healthy}
      hfo: {condition: service_healthy}

  evaluator:
    <<: *matchfit
    command: evaluate grpc://policies:50051/arppo-four-rooms
    depends_on:
      policies: {condition: service_healthy}

  policies-gpu:
    <<: *policies
    profiles: [gpu]
    image: matchfit:cuda
    command: [serve, --device, cuda, --http-port, "8000"]
    ports: ["127.0.0.1:${GPU_POLICY_PORT:-50052}:50051", "127.0.0.1:${GPU_HTTP_PORT:-8001}:8000"]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
