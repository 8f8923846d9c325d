#include "names.h"

#include "base/text.h"
#include "crypto/crypto.h"

enum {
    ENTRIES_MAX = 1024
};

static struct entry {
    struct address address;
    char *name;
} entries[ENTRIES_MAX];
static size_t added;

static void note(const char *name, struct address address) {
    for (size_t i = 0; i < MIN(added, ENTRIES_MAX); i++)
        if (entries[i].name && address_equal(entries[i].address, address) && streq(entries[i].name, name))
            free(TAKE(entries[i].name));
    struct entry *entry = &entries[added++ % ENTRIES_MAX];
    free(entry->name);
    *entry = (struct entry){address, xstrdup(name)};
}

/* In 198.18.0.0/15, which is never dialled, and the same in every worker. */
static struct address stand_in(const char *name) {
    struct sha256 hash = sha256(name, strlen(name));
    return address_from_v4(
        (uint8_t[]){198, 18 + (hash.bytes[0] & 1), hash.bytes[1], 1 + hash.bytes[2] % 254});
}

struct given names_learn(const char *name, const Berth__Gateway__Answer *answer) {
    struct given given = {0};
    struct address address;
    for (size_t at = 0; at + sizeof address <= answer->addresses.len && given.count < COUNT(given.items);
         at += sizeof address) {
        memcpy(&address, answer->addresses.data + at, sizeof address);
        /* The guest's own loopback would take it. */
        if (address_is_v4(address) && address.bytes[ADDRESS_V4_AT] != 127)
            given.items[given.count++] = address;
    }
    if (given.count == 0)
        given.items[given.count++] = stand_in(name);
    for (size_t i = 0; i < given.count; i++)
        note(name, given.items[i]);
    return given;
}

size_t names_at(struct address address, struct host *out, size_t room) {
    size_t count = 0;
    for (size_t age = 1; age <= MIN(added, ENTRIES_MAX) && count < room; age++) {
        const struct entry *entry = &entries[(added - age) % ENTRIES_MAX];
        if (entry->name && address_equal(entry->address, address))
            count += host_parse(entry->name, strlen(entry->name), &out[count]);
    }
    return count;
}
