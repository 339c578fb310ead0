# Put this receiver's captures in ./data, or name their folder in a file .env: DATA_DIR=/some/folder
# Start:  docker compose up -d --build
name: psan-a-b

x-psan: &psan
  image: psan-flwr
  pull_policy: never
  init: true

services:
  # The key stays readable to its owner alone, whoever that is on this machine.
  keys:
    <<: *psan
    build: app
    user: root
    network_mode: none
    command: install -o psan -m 600 -t /keys /host/node.key /host/ca.crt
    volumes: ["./keys:/host:ro", "keys:/keys"]

  node:
    <<: *psan
    command: >-
      flower-supernode --superlink lab.example:9000 --root-certificates /keys/ca.crt
      --auth-supernode-private-key /keys/node.key --port 9094
      --node-config 'name="a.b" data-dir="/data" model-dir="/models"'
    volumes: ["keys:/keys:ro", "${DATA_DIR:-./data}:/data:ro", "models:/models", "state:/state"]
    # After a crash its key is refused for up to a minute, and the node exits and tries again.
    restart: unless-stopped
    depends_on: {keys: {condition: service_completed_successfully}}
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 9094))"]
      interval: 30s
      start_period: 60s

volumes: {keys: {}, state: {}, models: {}}
