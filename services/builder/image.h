/* Container images as stages. Each layer is checked against its digest here, and unpacked in the stage's
 * sandbox. */
#pragma once

#include "stage.h"
#include "tree.h"

/* `stage` is zeroed. */
int image_from_registry(struct stage *stage, const char *reference, struct error *err);
/* What `docker save` writes, or an OCI layout. */
int image_from_archive(struct stage *stage, struct tree *files, struct error *err);
