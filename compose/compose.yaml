# Berth for tests and trials, with each service in a container of its own. See docs/compose.md.
name: berth

services:
  secrets:
    extends: {file: common.yaml, service: base}
    build:
      context: ..
      dockerfile: compose/Dockerfile
      args: [BUILD_IMAGE, BASE_IMAGE, PACKAGE, BERTH_MIRROR]
    command: [container, secrets, /var/lib/berth/cluster, edge, scheduler, credential, owner, nats, postgres, node=n1, node=n2, client]
    cap_add: [CHOWN]
    network_mode: none
    environment: [BERTH_API_KEY, BERTH_CLUSTER_SECRET]
    volumes: [cluster:/var/lib/berth/cluster, secrets:/run/berth-secrets, client:/run/berth-client]

  postgres:
    extends: {file: common.yaml, service: service}
    command: [container, postgres]
    user: "7708:7708"
    stop_signal: SIGINT
    volumes: [postgres:/var/lib/berth-data/postgres]
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1, -U, berth_owner, -d, berth]}
    depends_on: &after-secrets
      secrets: {condition: service_completed_successfully}

  nats:
    extends: {file: common.yaml, service: service}
    command: [container, nats]
    user: "7705:7705"
    ports: ["${BERTH_NATS_LISTEN:-127.0.0.1:4222}:4222"]
    volumes: [nats:/var/lib/berth-data/nats]
    healthcheck: {test: [CMD, bash, -c, "read -r </dev/tcp/127.0.0.1/4222"]}
    depends_on: *after-secrets

  s3:
    image: ${BERTH_S3_IMAGE:-minio/minio}
    entrypoint: [minio, server, --quiet, /data]
    restart: unless-stopped
    cap_drop: [ALL]
    environment:
      MINIO_ROOT_USER: berth
      MINIO_ROOT_PASSWORD: ${BERTH_S3_PASSWORD:-only-for-tests}
      MINIO_UPDATE: "off"
      MINIO_BROWSER: "off"
    volumes: [s3:/data]
    healthcheck: {test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/9000"], interval: 2s, start_period: 1m}

  migrate:
    extends: {file: common.yaml, service: base}
    command: [container, migrate]
    user: "7709:7709"
    depends_on:
      postgres: {condition: service_healthy}

  import:
    extends: {file: common.yaml, service: volume}
    command: [container, import]
    restart: "no"
    healthcheck: {disable: true}
    depends_on:
      <<: *after-secrets
      s3: {condition: service_healthy}

  scheduler:
    extends: {file: common.yaml, service: service}
    command: [berth-scheduler, --config, /run/berth-secrets/scheduler.ini]
    user: "7702:7702"
    healthcheck: {test: [CMD, curl, -fsS, --noproxy, "*", "127.0.0.1:7791/readyz"]}
    depends_on: &after-stores
      migrate: {condition: service_completed_successfully}
      nats: {condition: service_healthy}

  credential:
    extends: {file: common.yaml, service: service}
    command: [berth-credential, --config, /run/berth-secrets/credential.ini]
    user: "7706:7706"
    healthcheck: {test: [CMD, curl, -fsS, --noproxy, "*", "127.0.0.1:7792/readyz"]}
    depends_on: *after-stores

  # It starts after the node has booted the default template, and is healthy while a node has room.
  edge:
    extends: {file: common.yaml, service: service}
    command: [berth-edge, --config, /run/berth-secrets/edge.ini, --set, "edge.listen=0.0.0.0:7780"]
    user: "7701:7701"
    ports: ["${BERTH_LISTEN:-127.0.0.1:7780}:7780"]
    volumes: [/var/tmp]
    healthcheck: {test: [CMD, curl, -fsS, --noproxy, "*", "127.0.0.1:7780/readyz"]}
    depends_on:
      scheduler: {condition: service_healthy}
      credential: {condition: service_healthy}
      node: {condition: service_healthy}

  priv:
    extends: {file: common.yaml, service: priv}
    volumes: [n1:/var/lib/berth/node]
    depends_on:
      secrets: {condition: service_completed_successfully}

  volume:
    extends: {file: common.yaml, service: volume}
    environment: {BERTH_NODE_ID: n1, BERTH_BUS_CREDS: /run/berth-secrets/n1/volume.creds}
    volumes: [n1:/var/lib/berth/node]
    depends_on:
      priv: {condition: service_healthy}
      import: {condition: service_completed_successfully}

  gateway:
    extends: {file: common.yaml, service: gateway}
    environment: {BERTH_NODE_ID: n1, BERTH_BUS_CREDS: /run/berth-secrets/n1/gateway.creds}
    volumes: [n1:/var/lib/berth/node]
    depends_on:
      priv: {condition: service_healthy}
      secrets: {condition: service_completed_successfully}

  node:
    extends: {file: common.yaml, service: node}
    environment: {BERTH_NODE_ID: n1, BERTH_BUS_CREDS: /run/berth-secrets/n1/node.creds}
    volumes: [n1:/var/lib/berth/node]
    depends_on:
      volume: {condition: service_started}
      gateway: {condition: service_started}
      migrate: {condition: service_completed_successfully}

volumes:
  cluster:
  secrets:
  client:
  postgres:
  nats:
  s3:
  n1:
