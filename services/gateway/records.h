/*
 * A name's SRV or TXT records. Each is parsed and written anew, so nothing else of the name server's answer
 * reaches a guest.
 */
#pragma once

#include "network/dns.h"
#include "network/host.h"

struct record {
    /* Its RDATA, with no compressed name. */
    struct bytes data;
    /* Of an SRV record. The text is empty if there is none. */
    struct host target;
};

struct records {
    struct record *items;
    size_t count;
};
void records_done(struct records *records);

/*
 * `err` is ERR_NOT_FOUND if the name does not exist. One that only lacks such records gives none. The callee
 * takes `records` over. Runs once, perhaps at once.
 */
typedef void records_fn(void *ctx, struct records records, const struct error *err);
void records_fetch(const struct host *name, enum dns_type type, records_fn *fn, void *ctx);
