/* What makes a clone of a snapshot a sandbox of its own. */
#pragma once

#include "base/base.h"
#include "guest.pb-c.h"

int identity_apply(const Berth__Guest__Configure *configure, struct error *err);
/* After that: what only new commands need. */
void identity_finish(void);
/* The last one applied; empty before the first. */
const Berth__Guest__Configure *identity(void);

/* `asked`, or if that is empty the template's user. */
const char *identity_user(const char *asked);
/* Writes it into the files again, after a layer may have replaced them. */
void identity_restore(void *unused);
