/* The names of images in a registry. Pure. */
#pragma once

#include "base/base.h"

struct reference {
    /* HOST or HOST:PORT. */
    char registry[272];
    char repository[272];
    /* A digest, or else a tag. */
    char version[136];
};

/* [REGISTRY/]NAME[:TAG][@DIGEST]. In the default registry, which may be "", a name of one part is below
 * "library". */
int reference_parse(const char *text, const char *default_registry, struct reference *out, struct error *err);

/* The value of a parameter of a WWW-Authenticate header, for the caller to free; "" if it has none. */
char *challenge_parameter(const char *header, const char *name);
