# Put this receiver's captures in ./data, or name their folder in a file .env: DATA_DIR=/some/folder
# Start:   docker compose up -d --build
# Check:   docker compose run --rm check
# Listen:  docker compose up -d listen
# Upgrade: docker compose up -d --build --force-recreate; with `--profile listen` before `up` if it listens
name: {{ project }}

x-least: &least
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  read_only: true
  tmpfs: [/tmp]
  logging: {driver: json-file, options: {max-size: 10m, max-file: "3"}}

x-psan: &psan
  <<: *least
  image: psan-flwr
  pull_policy: never
  init: true

x-root: &root
  <<: *psan
  user: root
  cap_add: [CHOWN, DAC_OVERRIDE, FOWNER]

services:
  # The key and any password stay readable to their owner alone, whoever that is on this machine.
  keys:
    <<: *root
    build:
      context: app
      args: [TORCH_INDEX]
    network_mode: none
    command:
      - sh
      - -c
      - >-
        install -o psan -m 600 -t /keys /host/node.key /host/neighbours.key /host/ca.crt &&
        rm -f /secrets/mqtt-password &&
        find /host/ -name mqtt-password -exec install -o psan -m 600 -t /secrets {} +
    volumes: ["./keys:/host:ro", "keys:/keys", "secrets:/secrets"]

  node:
    <<: *psan
    command: >-
      psan deploy node --server {{ address }} --authority /keys/ca.crt --key /keys/node.key
      --pulse /tmp/pulse --node-config 'name="{{ name }}" data-dir="/data" model-dir="/models"
      neighbour-key="/keys/neighbours.key"'
    volumes: ["keys:/keys:ro", "${DATA_DIR:-./data}:/data:ro", "models:/models", "state:/state"]
    restart: unless-stopped
    depends_on: {keys: {condition: service_completed_successfully}}
    healthcheck:
      test: [CMD, sh, -c, "find /tmp/pulse -newermt '-30 seconds' | grep -q ."]
      interval: 30s
      start_period: 60s

  check:
    <<: *psan
    profiles: [check]
    entrypoint: >-
      psan deploy check --server {{ address }} --authority /keys/ca.crt --key /keys/node.key
      --name {{ name }} --data /data --dataset {{ dataset }}
    command: ["--listen-flags=${LISTEN_FLAGS:-}"]
    environment: {PSAN_CACHE_DIR: /tmp/cache}
    volumes: ["keys:/keys:ro", "${DATA_DIR:-./data}:/data:ro"]
    depends_on: {keys: {condition: service_completed_successfully}}

  # In .env, set SERIAL=/dev/ttyUSB0 or SOURCE=udp://0.0.0.0:5500, and perhaps
  # LISTEN_FLAGS="--record /recordings --mqtt mqtt://USER@HOST". Put a broker's password into the
  # file keys/mqtt-password.
  listen:
    <<: *psan
    profiles: [listen]
    entrypoint:
      - sh
      - -c
      - >-
        test -n "$$SOURCE$$SERIAL" ||
        { echo 'Set SERIAL or SOURCE in .env, and run `docker compose up -d listen`.'; exec sleep infinity; };
        test -f /secrets/mqtt-password && set -- --mqtt-password-file /secrets/mqtt-password "$$@";
        exec psan listen /models/{{ model }} "$${SOURCE:-/host$$SERIAL}" "$$@"
      - listen
    command: --follow --json --state /state/listen ${LISTEN_FLAGS:-}
    environment:
      SERIAL: ${SERIAL:-}
      SOURCE: ${SOURCE:-}
      PSAN_MQTT_PASSWORD: ${PSAN_MQTT_PASSWORD:-}
    # It sees every device come and go, and may open only serial ones: ttyS, ttyACM, ttyUSB, ttyAMA.
    # Under major 4, the minors below 64 are the host's consoles.
    device_cgroup_rules: [{% for minor in range(64, 96) %}"c 4:{{ minor }} rw", {% endfor %}"c 166:* rw", "c 188:* rw", "c 204:* rw"]
    tmpfs: [/tmp, /host/dev/pts, /host/dev/shm] # hides the host's terminals and shared memory
    group_add: ["${SERIAL_GROUP:-20}"] # dialout's number on Debian
    network_mode: host # broadcasts don't cross Docker's bridge
    volumes:
      - /dev:/host/dev:ro
      - models:/models:ro
      - secrets:/secrets:ro
      - controls:/state
      - ${DATA_DIR:-./data}:/recordings
    restart: unless-stopped
    depends_on: {keys: {condition: service_completed_successfully}}

volumes: {keys: {}, secrets: {}, state: {}, controls: {}, models: {}}
