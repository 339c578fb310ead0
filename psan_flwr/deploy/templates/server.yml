# Start:  docker compose up -d --build; after an upgrade, add --force-recreate
# Run:    docker compose run --rm submit
# Look:   docker compose run --rm deploy status
name: psan-server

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
  # The keys stay readable to their owner alone, whoever that is on this machine.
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
        install -o psan -m 600 -t /keys /host/server.key /host/server.crt /host/ca.crt &&
        install -m 644 -t /trust /host/ca.crt
    volumes: ["./keys:/host:ro", "keys:/keys", "trust:/trust"]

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
    command: psan deploy register /node-keys --superlink superlink:8000 --authority /keys/ca.crt
    volumes: &public-keys ["trust:/keys:ro", "./receivers:/node-keys:ro"]
    depends_on: {superlink: {condition: service_healthy}}

  proxy:
    <<: *least
    image: nginx:stable-alpine
    user: "1000:1000"
    ports: ["{{ port }}:8443"]
    volumes: ["./nginx.conf:/etc/nginx/nginx.conf:ro", "keys:/keys:ro"]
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
      psan deploy submit /node-keys --superlink superlink:8000 --authority /keys/ca.crt --app /app
      -c 'preset="deployment" dataset="{{ dataset }}"'
    volumes: *public-keys

  # status, stop, logs and revoke. As root, since revoking writes beside the public keys.
  deploy:
    <<: *root
    profiles: [submit]
    entrypoint: psan deploy
    volumes: ["trust:/keys:ro", "./receivers:/node-keys"]

  # Puts the runs of a backup, in ./outputs, back where the SuperLink's user can write them.
  restore:
    <<: *root
    profiles: [submit]
    network_mode: none
    command: [sh, -c, "cp -Rn /backup/. /work/outputs && chown -R --reference=/work/outputs /work/outputs"]
    volumes: ["./outputs:/backup:ro", "results:/work/outputs"]

volumes: {keys: {}, trust: {}, state: {}, results: {}}
