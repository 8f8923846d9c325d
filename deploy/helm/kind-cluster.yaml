kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: berth
nodes:
  - role: control-plane
    extraPortMappings: [{containerPort: 30780, hostPort: 7780, listenAddress: 127.0.0.1}]
  - role: worker
    labels: {berth: node}
