/* The requests that make a fresh Firecracker a running VM, which are the virtual hardware. Pure. */
#pragma once

#include "driver.h"
#include "json/json.h"

#define FIRECRACKER_LAYOUT 1
/* In JAIL_SOCKETS. */
#define FIRECRACKER_API_SOCKET "api"
#define FIRECRACKER_VSOCK_SOCKET "vsock"

/* A list for api_run(). */
json_t *firecracker_setup(const struct machine_spec *spec);
