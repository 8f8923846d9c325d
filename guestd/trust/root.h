/* The gateway's root certificate, in the forms that stores want it. */
#pragma once

#include "der.h"

#define ROOT_DER_MAX 4096

struct root {
    char *pem;
    struct bytes der;
    /* Elements of `der`. */
    struct span subject, issuer, serial;
    uint8_t sha1[20];
    /* The root under which this disk ran before, which bundles are to lose; or NULL. */
    char *previous_pem;
};

/* NULL unless `pem` is one certificate and nothing else. */
struct root *root_parse(const char *pem);
void root_free(struct root *root);
DEFINE_CLEANUP(struct root, root_free)
