# Hardware isolation, where the host has KVM: docker compose -f compose.yaml -f kvm.yaml up --wait
services:
  priv:
    devices: [/dev/kvm]
