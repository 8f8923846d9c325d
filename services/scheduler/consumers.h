/*
 * Teams' requests to make their consumer of events. They pass through here, since one that pushes could have
 * JetStream publish on any subject, its own API's too.
 */
#pragma once

#include "base/base.h"

int consumers_listen(struct error *err);
