# A whole federation on one machine, on simulated data. See docs/deployment.md.
# Start:  docker compose up -d --build
# Run:    docker compose run --rm submit
# Look:   docker compose run --rm deploy status
name: psan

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

x-data: &data "${DATA_DIR:-./datasets}:/data:ro"

x-node: &node
  <<: *psan
  entrypoint: [sh, -c]
  command:
    - >-
      exec psan deploy node --server proxy:8443 --authority /keys/ca.crt --key /keys/node.key
      --pulse /tmp/pulse --node-config "name='$$NAME' data-dir='/data' model-dir='/models'
      neighbour-key='/keys/neighbours.key'"
  networks: [fleet]
  restart: unless-stopped
  depends_on:
    proxy: {condition: service_healthy}
    register: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, sh, -c, "find /tmp/pulse -newermt '-30 seconds' | grep -q ."]
    interval: 30s
    start_period: 60s

services:
  # Each private key gets a volume of its own, so that no node can read another's.
  keys:
    <<: *root
    build:
      context: .
      dockerfile: psan_flwr/deploy/templates/Dockerfile.md
      args: [TORCH_INDEX]
    network_mode: none
    command: psan deploy keys /keys /node-keys /private
    volumes:
      - keys:/keys
      - node-keys:/node-keys
      - authority:/private/authority
      - room1-rx1:/private/room1-rx1
      - room1-rx2:/private/room1-rx2
      - room1-rx3:/private/room1-rx3
      - room1-rx4:/private/room1-rx4
      - room1-rx5:/private/room1-rx5
      - room1-rx6:/private/room1-rx6
      - room2-rx1:/private/room2-rx1
      - room2-rx2:/private/room2-rx2
      - room2-rx3:/private/room2-rx3
      - room2-rx4:/private/room2-rx4
      - room2-rx5:/private/room2-rx5
      - room2-rx6:/private/room2-rx6
      - room3-rx1:/private/room3-rx1
      - room3-rx2:/private/room3-rx2
      - room3-rx3:/private/room3-rx3
      - room3-rx4:/private/room3-rx4
      - room3-rx5:/private/room3-rx5
      - room3-rx6:/private/room3-rx6

  superlink:
    <<: *psan
    command: >-
      python -m psan_flwr.deploy.superlink --host 0.0.0.0 --port 8000 --database /state/superlink.db
      --ssl-ca-certfile /keys/ca.crt --ssl-certfile /keys/server.crt --ssl-keyfile /keys/server.key
      --enable-supernode-auth --disable-runtime-dependency-installation
    environment: {MPLCONFIGDIR: /state/matplotlib}
    volumes: ["keys:/keys:ro", "state:/state", "results:/work/outputs"]
    cpu_shares: 16384 # every node waits for it, so it comes first on a busy machine
    restart: unless-stopped
    depends_on: {keys: {condition: service_completed_successfully}}
    healthcheck:
      test: [CMD, python, -c, "import ssl, urllib.request as u; u.urlopen('https://127.0.0.1:8000/health', context=ssl.create_default_context(cafile='/keys/ca.crt'))"]
      interval: 10s
      start_period: 60s

  register:
    <<: *psan
    command: psan deploy register /node-keys --superlink superlink:8000 --authority /node-keys/ca.crt
    volumes: ["node-keys:/node-keys:ro"]
    depends_on: {superlink: {condition: service_healthy}}

  # The nodes' network holds only the proxy, so they can't reach the control routes.
  proxy:
    <<: *least
    image: nginx:stable-alpine
    user: "1000:1000"
    volumes: ["./psan_flwr/deploy/templates/nginx.conf.md:/etc/nginx/nginx.conf:ro", "keys:/keys:ro"]
    networks: [default, fleet]
    cpu_shares: 16384
    restart: unless-stopped
    depends_on: {superlink: {condition: service_healthy, restart: true}}
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/"]
      interval: 10s

  submit:
    <<: *psan
    profiles: [submit]
    entrypoint: >-
      psan deploy submit /node-keys --superlink superlink:8000 --authority /node-keys/ca.crt
      --app /app -c 'preset="deployment"'
    volumes: ["node-keys:/node-keys:ro"]

  deploy:
    <<: *psan
    profiles: [submit]
    entrypoint: psan deploy
    volumes: ["node-keys:/keys:ro", "node-keys:/node-keys"]

  room1-rx1: {<<: *node, environment: {NAME: room1-rx1}, volumes: ["room1-rx1:/keys:ro", *data, "models:/models", /state]}
  room1-rx2: {<<: *node, environment: {NAME: room1-rx2}, volumes: ["room1-rx2:/keys:ro", *data, "models:/models", /state]}
  room1-rx3: {<<: *node, environment: {NAME: room1-rx3}, volumes: ["room1-rx3:/keys:ro", *data, "models:/models", /state]}
  room1-rx4: {<<: *node, environment: {NAME: room1-rx4}, volumes: ["room1-rx4:/keys:ro", *data, "models:/models", /state]}
  room1-rx5: {<<: *node, environment: {NAME: room1-rx5}, volumes: ["room1-rx5:/keys:ro", *data, "models:/models", /state]}
  room1-rx6: {<<: *node, environment: {NAME: room1-rx6}, volumes: ["room1-rx6:/keys:ro", *data, "models:/models", /state]}
  room2-rx1: {<<: *node, environment: {NAME: room2-rx1}, volumes: ["room2-rx1:/keys:ro", *data, "models:/models", /state]}
  room2-rx2: {<<: *node, environment: {NAME: room2-rx2}, volumes: ["room2-rx2:/keys:ro", *data, "models:/models", /state]}
  room2-rx3: {<<: *node, environment: {NAME: room2-rx3}, volumes: ["room2-rx3:/keys:ro", *data, "models:/models", /state]}
  room2-rx4: {<<: *node, environment: {NAME: room2-rx4}, volumes: ["room2-rx4:/keys:ro", *data, "models:/models", /state]}
  room2-rx5: {<<: *node, environment: {NAME: room2-rx5}, volumes: ["room2-rx5:/keys:ro", *data, "models:/models", /state]}
  room2-rx6: {<<: *node, environment: {NAME: room2-rx6}, volumes: ["room2-rx6:/keys:ro", *data, "models:/models", /state]}
  room3-rx1: {<<: *node, environment: {NAME: room3-rx1}, volumes: ["room3-rx1:/keys:ro", *data, "models:/models", /state]}
  room3-rx2: {<<: *node, environment: {NAME: room3-rx2}, volumes: ["room3-rx2:/keys:ro", *data, "models:/models", /state]}
  room3-rx3: {<<: *node, environment: {NAME: room3-rx3}, volumes: ["room3-rx3:/keys:ro", *data, "models:/models", /state]}
  room3-rx4: {<<: *node, environment: {NAME: room3-rx4}, volumes: ["room3-rx4:/keys:ro", *data, "models:/models", /state]}
  room3-rx5: {<<: *node, environment: {NAME: room3-rx5}, volumes: ["room3-rx5:/keys:ro", *data, "models:/models", /state]}
  room3-rx6: {<<: *node, environment: {NAME: room3-rx6}, volumes: ["room3-rx6:/keys:ro", *data, "models:/models", /state]}

networks: {fleet: {internal: true}}
volumes: {
  keys, node-keys, state, models, results, authority,
  room1-rx1, room1-rx2, room1-rx3, room1-rx4, room1-rx5, room1-rx6,
  room2-rx1, room2-rx2, room2-rx3, room2-rx4, room2-rx5, room2-rx6,
  room3-rx1, room3-rx2, room3-rx3, room3-rx4, room3-rx5, room3-rx6,
}
