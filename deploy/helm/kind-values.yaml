trial: {enabled: true}
edge:
  replicas: 1
  service: {type: NodePort, nodePort: 30780}
scheduler: {replicas: 1}
credential: {replicas: 1}
settings:
  node.pool_size: 1
  up.pool_gib: 20
