# With kvm.yaml, and the program's absolute path in $FIRECRACKER.
services:
  priv:
    volumes: ["${FIRECRACKER:?must be the path of the program}:/usr/bin/firecracker:ro"]
