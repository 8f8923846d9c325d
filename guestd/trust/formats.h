/* Adding the root to the content of a store. */
#pragma once

#include "root.h"

/*
 * Gives the store's new content, or no data if it is to stay: it has the root already, or is not understood.
 * What comes out stays if it is put in again.
 */
typedef struct bytes format_fn(struct span content, const struct root *root);

/* Certificates in PEM, end to end. */
format_fn pem_bundle_with_root;
/* Java's `cacerts`: JKS with the usual password, or PKCS#12 with none, as from Java 18 on. */
format_fn java_store_with_root;
/* NSS's pkcs11.txt, which gets the module that holds the root. */
format_fn nss_modules_with_root;

/* In memory, so that no disk depends on one installation's root. */
#define TRUST_DIRECTORY "/dev/.berth"
#define NSS_MODULE TRUST_DIRECTORY "/libberth-roots.so"
#define NSS_MODULE_ENTRY "library=" NSS_MODULE "\nname=Berth gateway\n\n"
