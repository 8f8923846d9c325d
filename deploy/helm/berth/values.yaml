# Built from compose/Dockerfile.
image: berth:latest
imagePullSecrets: []

# A Secret of yours, with these keys:
#   cluster-secret                 the `secret` of cluster.json, from `berth cluster init`
#   api-key                        the first admin key
#   database-owner, database-edge, database-scheduler, database-credential    libpq connection strings
#   s3-access-key, s3-secret-key   unless the nodes have a role
secret: berth
# A ConfigMap whose files every pod has in /etc/berth/files: root certificates, the operator's policy.
files: ""

# Settings for every service, as in docs/settings.md. bus.url and volume.store are needed.
settings:
  log.format: json

edge:
  replicas: 2
  # A Secret of the type kubernetes.io/tls. Without it the API is plain HTTP.
  tlsSecret: ""
  # Above your longest :exec.
  drainSeconds: 60
  service: {type: ClusterIP, port: 7780, nodePort: null, annotations: {}}
  resources: {requests: {cpu: 250m, memory: 256Mi}}
scheduler:
  replicas: 2
  resources: {requests: {cpu: 250m, memory: 256Mi}}
credential:
  replicas: 2
  resources: {requests: {cpu: 100m, memory: 64Mi}}

node:
  selector: {berth: node}
  tolerations: [{key: berth, operator: Exists}]
  # On the host. It holds the pool, so give it a fast disk.
  dataDir: /var/lib/berth
  # On the host: what `berth cluster node` has made for it. Without this each node makes its own from the cluster's
  # secret, which root on any node can then read.
  grantDir: ""
  # On the host: the Firecracker program. Without it VMs run in QEMU.
  firecracker: ""
  # The services' alone. VMs are outside the pod's cgroup; bound them with node.memory_mib.
  resources: {requests: {cpu: 250m, memory: 256Mi}}

# One PostgreSQL, one NATS server and one MinIO, without TLS, and a generated Secret.
trial:
  enabled: false
  s3Image: minio/minio
  storage: 20Gi
