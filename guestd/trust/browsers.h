/*
 * Chromium, which reads no bundle of roots. Every build of it asks NSS, whose settings are in the user's
 * home. A full browser also reads policies, which hold whatever its HOME is.
 *
 * The disk gets only references to files in TRUST_DIRECTORY, which each boot makes anew.
 */
#pragma once

#include "root.h"

/* Fills TRUST_DIRECTORY. */
void browsers_publish(const struct root *root);
/* For the accounts that have a home, and through /etc/skel for later ones. */
void browsers_set_up_nss(const struct root *root);
void browsers_set_up_policies(void);
