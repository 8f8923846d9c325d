/*
 * Makes the guest's programs trust the gateway's root certificate.
 *
 * Most read the system's bundle, or a variable that names it. Java, certifi and Chromium bring stores of
 * their own, which may lie anywhere and come at any time. So a thread searches each disk once for each root,
 * and from then on follows the files that are written. An attribute of the disk's root directory records the
 * search, so that a boot does not repeat it. Failure is the workload's doing, and is not reported.
 */
#pragma once

#include "base/base.h"

#define TRUSTED_BUNDLE "/etc/ssl/certs/ca-certificates.crt"
/* Where update-ca-certificates finds it, and so keeps it in the bundle. */
#define TRUSTED_ROOT "/usr/local/share/ca-certificates/berth.crt"

/* For programs that come with roots of their own. The last has no name. */
extern const struct trust_variable {
    const char *name, *value;
} TRUST_VARIABLES[];

/* On the loop, once the disk is the root. The work is done later, and again for each call. */
void trust_install(const char *root_pem);

/* The rest block. */

/* Waits, for so long at most, until the work that is due has been done. */
void trust_settle(int seconds);
/* Between these no file is changed. Several threads may be there at once. */
void trust_pause(void);
void trust_resume(void);
