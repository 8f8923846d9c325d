/* The guest's end of the channel. */
#pragma once

#include "base/base.h"

int port_start(struct error *err);
void port_report_activity(void);
