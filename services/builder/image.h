/* Container images as stages. Each layer is checked against its digest here, and unpacked in the stage's
 * sandbox. */
#pragma once

#include "registry.h"
#include "stage.h"
#include "tree.h"

/* What the registry has under the image's name. `stage` is zeroed. `digest` is that of its manifest or index.
 */
int image_from_registry(struct stage *stage, struct registry *registry, char digest[80], struct error *err);
/* What `docker save` writes, or an OCI layout. */
int image_from_archive(struct stage *stage, struct tree *files, struct error *err);
