# A whole federation on one machine, on simulated data. See docs/deployment.md.
# Start:  docker compose up -d --build
# Run:    docker compose run --rm submit
# Look:   docker compose run --rm deploy status
name: psan

x-psan: &psan
  image: psan-flwr
  pull_policy: never
  init: true
  logging: &logging {driver: json-file, options: {max-size: 10m, max-file: "3"}}

x-node: &node
  <<: *psan
  entrypoint: [sh, -c]
  command:
    - >-
      psan deploy check --server proxy:8443 --authority /node-keys/ca.crt --key /node-keys/$$NAME.key
      --wait && exec python -m psan_flwr.deploy.supernode
      --superlink proxy:8443 --root-certificates /node-keys/ca.crt
      --auth-supernode-private-key /node-keys/$$NAME.key --port 9094
      --node-config "name='$$NAME' data-dir='/data' model-dir='/models'"
  volumes: ["node-keys:/node-keys:ro", "${DATA_DIR:-./datasets}:/data:ro", "models:/models", /state]
  networks: [fleet]
  restart: unless-stopped
  depends_on:
    proxy: {condition: service_healthy}
    register: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, sh, -c, "psan deploy check --server proxy:8443 --authority /node-keys/ca.crt --key /node-keys/$$NAME.key --node-port 9094"]
    interval: 120s
    start_period: 120s

services:
  keys:
    <<: *psan
    build: {context: ., dockerfile: psan_flwr/deploy/templates/Dockerfile.md}
    network_mode: none
    command: psan deploy keys /keys /node-keys
    volumes: ["keys:/keys", "node-keys:/node-keys"]

  superlink:
    <<: *psan
    command: >-
      flower-superlink --host 0.0.0.0 --port 8000 --database /state/superlink.db
      --ssl-ca-certfile /keys/ca.crt --ssl-certfile /keys/server.crt --ssl-keyfile /keys/server.key
      --enable-supernode-auth --disable-runtime-dependency-installation
    volumes: ["keys:/keys:ro", "state:/state", "results:/work/outputs"]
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
    image: nginx:stable-alpine
    logging: *logging
    volumes: ["./psan_flwr/deploy/templates/nginx.conf.md:/etc/nginx/nginx.conf:ro", "keys:/keys:ro"]
    networks: [default, fleet]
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
    volumes: ["keys:/keys:ro", "node-keys:/node-keys"]

  room1-rx1: {<<: *node, environment: {NAME: room1-rx1}}
  room1-rx2: {<<: *node, environment: {NAME: room1-rx2}}
  room1-rx3: {<<: *node, environment: {NAME: room1-rx3}}
  room1-rx4: {<<: *node, environment: {NAME: room1-rx4}}
  room1-rx5: {<<: *node, environment: {NAME: room1-rx5}}
  room1-rx6: {<<: *node, environment: {NAME: room1-rx6}}
  room2-rx1: {<<: *node, environment: {NAME: room2-rx1}}
  room2-rx2: {<<: *node, environment: {NAME: room2-rx2}}
  room2-rx3: {<<: *node, environment: {NAME: room2-rx3}}
  room2-rx4: {<<: *node, environment: {NAME: room2-rx4}}
  room2-rx5: {<<: *node, environment: {NAME: room2-rx5}}
  room2-rx6: {<<: *node, environment: {NAME: room2-rx6}}
  room3-rx1: {<<: *node, environment: {NAME: room3-rx1}}
  room3-rx2: {<<: *node, environment: {NAME: room3-rx2}}
  room3-rx3: {<<: *node, environment: {NAME: room3-rx3}}
  room3-rx4: {<<: *node, environment: {NAME: room3-rx4}}
  room3-rx5: {<<: *node, environment: {NAME: room3-rx5}}
  room3-rx6: {<<: *node, environment: {NAME: room3-rx6}}

networks: {fleet: {internal: true}}
volumes: {keys: {}, node-keys: {}, state: {}, models: {}, results: {}}
