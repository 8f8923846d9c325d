/* Hosts, in the one form that is matched, looked up, dialled and logged. Pure. */
#pragma once

#include "network/address.h"

#define HOST_NAME_LENGTH_MAX 253

struct host {
    /* A name in lower case with no dot at its end, or an address as address_format() gives it. */
    char text[HOST_NAME_LENGTH_MAX + 1];
    bool is_address;
    struct address address;
};

/*
 * A name has labels of letters, digits, "-" and "_". Its last is no number, so that none can be read as an
 * address in octal, hex or short notation.
 */
bool host_parse(const char *text, size_t length, struct host *out);
struct host host_from_address(struct address address);
/* "HOST" or "HOST:PORT", with IPv6 in brackets. The port is 0 if there is none. */
bool authority_parse(const char *text, struct host *host, int *port);
struct authority {
    char text[HOST_NAME_LENGTH_MAX + sizeof "[]:65535"];
};
struct authority authority_format(const struct host *host, int port);

/* `pattern` is a name, or "*." and a name, which stands for one or more whole labels before that. */
bool host_matches(const struct host *host, const char *pattern);
