image: registry.example.com/berth:0.1.0
files: berth-files
settings:
  bus.url: tls://nats1.example.com:4222,tls://nats2.example.com:4222,tls://nats3.example.com:4222
  bus.ca: /etc/berth/files/ca.crt
  bus.replicas: 3
  bus.events_mib: 4096
  volume.store: s3://example-bucket/berth
  volume.s3_region: us-east-1
  volume.cache_mib: 1048576
  node.allow_emulation: false
edge:
  tlsSecret: berth-tls
  service:
    type: LoadBalancer
    port: 443
    annotations:
      service.beta.kubernetes.io/aws-load-balancer-type: nlb
      service.beta.kubernetes.io/aws-load-balancer-internal: "true"
