# Put this receiver's captures in ./data, or name their folder in a file .env: DATA_DIR=/some/folder
# Start:   docker compose up -d --build
# Check:   docker compose run --rm check
# Listen:  docker compose up -d listen
# Upgrade: docker compose up -d --build --force-recreate; with `--profile listen` before `up` if it listens
name: {{ project }}

x-psan: &psan
  image: psan-flwr
  pull_policy: never
  init: true
  logging: {driver: json-file, options: {max-size: 10m, max-file: "3"}}

services:
  # The key stays readable to its owner alone, whoever that is on this machine.
  keys:
    <<: *psan
    build: app
    user: root
    network_mode: none
    command: install -o psan -m 600 -t /keys /host/node.key /host/ca.crt
    volumes: ["./keys:/host:ro", "keys:/keys"]

  # The check comes first, since Flower doesn't say why a server turns a node away.
  node:
    <<: *psan
    command:
      - sh
      - -c
      - >-
        {{ check }} --wait &&
        exec python -m psan_flwr.deploy.supernode
        --superlink {{ address }} --root-certificates /keys/ca.crt
        --auth-supernode-private-key /keys/node.key --port 9094
        --node-config 'name="{{ name }}" data-dir="/data" model-dir="/models"
        neighbour-secret="{{ secret }}"'
    volumes: ["keys:/keys:ro", "${DATA_DIR:-./data}:/data:ro", "models:/models", "state:/state"]
    # After a crash its key is refused for up to a minute, and the node exits and tries again.
    restart: unless-stopped
    depends_on: {keys: {condition: service_completed_successfully}}
    healthcheck:
      test: [CMD, sh, -c, "{{ check }} --node-port 9094"]
      interval: 60s
      start_period: 60s

  check:
    <<: *psan
    profiles: [check]
    command: >-
      {{ check }}
      --name {{ name }} --data /data --dataset {{ dataset }}
    volumes: ["keys:/keys:ro", "${DATA_DIR:-./data}:/data:ro"]
    depends_on: {keys: {condition: service_completed_successfully}}

  # In .env, set SERIAL=/dev/ttyUSB0 or SOURCE=udp://0.0.0.0:5500, and perhaps
  # LISTEN_FLAGS="--record /recordings --mqtt mqtt://USER@HOST" and PSAN_MQTT_PASSWORD.
  listen:
    <<: *psan
    profiles: [listen]
    command: >-
      psan listen /models/{{ model }} ${SOURCE:-/dev/radio} --follow --json ${LISTEN_FLAGS:-}
    environment: {PSAN_MQTT_PASSWORD: "${PSAN_MQTT_PASSWORD:-}"}
    devices: ["${SERIAL:-/dev/null}:/dev/radio"]
    group_add: [dialout]
    network_mode: host # broadcasts don't cross Docker's bridge
    volumes: ["models:/models:ro", "${DATA_DIR:-./data}:/recordings"]
    restart: unless-stopped

volumes: {keys: {}, state: {}, models: {}}
