# What compose.yaml and two-nodes.yaml extend.
services:
  base:
    image: ${BERTH_IMAGE:-berth}
    pull_policy: never
    init: true
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    tmpfs: [/tmp]
    volumes: [secrets:/run/berth-secrets:ro]
    environment:
      BERTH_BUS_URL: nats://nats:4222
      BERTH_MONITOR_LISTEN: 0.0.0.0:7790
    # Optional: BERTH_SECTION_KEY=VALUE lines for every service.
    env_file: [{path: settings.env, required: false}]

  service:
    extends: base
    restart: unless-stopped
    healthcheck: {interval: 2s, timeout: 5s, retries: 5, start_period: 5m}

  on-node:
    extends: service
    environment:
      BERTH_NODE_POOL_DIR: /var/lib/berth/node/pool
      BERTH_NODE_KERNEL_DIR: /usr/share/berth/kernel
      BERTH_PRIV_SOCKET: /var/lib/berth/node/priv.sock
      BERTH_PRIV_NODE_UID: "7703"
      BERTH_GATEWAY_SOCKET: /var/lib/berth/node/gateway/socket

  priv:
    extends: on-node
    command: [container, priv]
    network_mode: none
    read_only: false
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER, KILL, MKNOD, NET_ADMIN, NET_BIND_SERVICE, SETGID, SETPCAP, SETUID, SYS_ADMIN, SYS_CHROOT, SYS_PTRACE]
    devices: [/dev/net/tun]
    # The engine's profiles forbid pivot_root and mounts, of which a jail is made.
    security_opt: [seccomp=unconfined, apparmor=unconfined]
    cgroup: private
    healthcheck: {test: [CMD, test, -S, /var/lib/berth/node/priv.sock]}

  node:
    extends: on-node
    command: [berth-node]
    user: "7703:7703"
    healthcheck: {test: [CMD, curl, -fsS, --noproxy, "*", "127.0.0.1:7793/readyz"]}

  volume:
    extends: on-node
    command: [berth-volume]
    user: "7704:7704"
    environment:
      BERTH_VOLUME_STORE: s3://berth/berth
      BERTH_VOLUME_S3_ENDPOINT: http://s3:9000
      BERTH_VOLUME_S3_ACCESS_KEY: berth
      BERTH_VOLUME_S3_SECRET_KEY: ${BERTH_S3_PASSWORD:-only-for-tests}
    healthcheck: {test: [CMD, curl, -fsS, --noproxy, "*", "127.0.0.1:7794/readyz"]}

  gateway:
    extends: on-node
    command: [berth-gateway]
    user: "7707:7707"
    healthcheck: {test: [CMD, curl, -fsS, --noproxy, "*", "127.0.0.1:7795/readyz"]}
