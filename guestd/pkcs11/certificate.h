/*
 * The one certificate that the PKCS#11 module serves. The module is built with only the marker here. guestd
 * finds that in the module's file, and fills the rest in.
 */
#pragma once

#include <stdint.h>

#define MODULE_MARKER "Berth's root goes here"

struct module_certificate {
    char marker[24];
    /* Places in `der`. */
    struct module_part {
        uint32_t offset, size;
    } whole, subject, issuer, serial;
    uint8_t sha1[20];
    uint8_t der[4096];
};
