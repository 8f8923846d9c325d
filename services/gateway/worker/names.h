/*
 * The addresses that the guest has been given for names. A raw connection says nothing but an address, so
 * this is how it comes to a name's rule. It grants nothing: the gateway looks that name up again.
 */
#pragma once

#include "ask.h"

enum {
    NAME_ADDRESSES_MAX = 8
};

struct given {
    struct address items[NAME_ADDRESSES_MAX];
    size_t count;
};

/* Notes, and returns, the IPv4 addresses in an answer to a look-up. Without any, one stands in for the name.
 */
struct given names_learn(const char *name, const Berth__Gateway__Answer *answer);
/* Newest first, as far as there is room. Returns their count. */
size_t names_at(struct address address, struct host *out, size_t room);
