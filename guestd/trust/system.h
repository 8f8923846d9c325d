/* The distribution's own roots, and sudo. */
#pragma once

#include "root.h"

/* Sets `previous_pem`, if the disk has run under another root. */
void system_recall_previous(struct root *root);
/* Changes only the files that lack something. */
void system_install(const struct root *root);
