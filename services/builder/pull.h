/* Templates and images by name. A pull is a build of its own, which the edge lets a project's callers share.
 */
#pragma once

#include "stage.h"

/* What FROM does with a name that is no stage's: the template of that name, or else the image. */
int stage_from_name(struct stage *stage, const char *name, struct error *err);

/* The whole of a pull's own build. The caller frees *release. */
int pull_perform(const char *image, json_t **release, struct error *err);
