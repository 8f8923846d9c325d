/* Only for this folder. */
#pragma once

#include <nats/nats.h>

jsCtx *bus_jetstream(void);
