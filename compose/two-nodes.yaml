# A second node: docker compose -f compose.yaml -f two-nodes.yaml up --wait
services:
  priv2:
    extends: {file: common.yaml, service: priv}
    volumes: [n2:/var/lib/berth/node]
    depends_on:
      secrets: {condition: service_completed_successfully}

  volume2:
    extends: {file: common.yaml, service: volume}
    environment: {BERTH_NODE_ID: n2, BERTH_BUS_CREDS: /run/berth-secrets/n2/volume.creds}
    volumes: [n2:/var/lib/berth/node]
    depends_on:
      priv2: {condition: service_healthy}
      import: {condition: service_completed_successfully}

  gateway2:
    extends: {file: common.yaml, service: gateway}
    environment: {BERTH_NODE_ID: n2, BERTH_BUS_CREDS: /run/berth-secrets/n2/gateway.creds}
    volumes: [n2:/var/lib/berth/node]
    depends_on:
      priv2: {condition: service_healthy}
      secrets: {condition: service_completed_successfully}

  node2:
    extends: {file: common.yaml, service: node}
    environment: {BERTH_NODE_ID: n2, BERTH_BUS_CREDS: /run/berth-secrets/n2/node.creds}
    volumes: [n2:/var/lib/berth/node]
    depends_on:
      volume2: {condition: service_started}
      gateway2: {condition: service_started}
      migrate: {condition: service_completed_successfully}

  edge:
    depends_on:
      node2: {condition: service_healthy}

volumes:
  n2:
