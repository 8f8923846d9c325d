/* Makes the guest's programs trust the gateway's root certificate. */
#pragma once

#define TRUSTED_BUNDLE "/etc/ssl/certs/ca-certificates.crt"
/* Where update-ca-certificates finds it, and so keeps it in the bundle. */
#define TRUSTED_ROOT "/usr/local/share/ca-certificates/berth.crt"

/* Changes only the files that lack it. Failure is the workload's doing. */
void trust_install(const char *root_pem);
