/* The device that carries the channel: QEMU's virtio-serial port, or Firecracker's vsock. */
#pragma once

#include "base/base.h"

/* `connected` takes a non-blocking descriptor over: the port's once, or that of each new vsock connection. */
int device_open(void (*connected)(int fd), struct error *err);
