#include "outside.h"

#include <netinet/in.h>

static int compare_addresses(const void *a, const void *b) {
    return memcmp(a, b, sizeof(uint32_t));
}

static int compare_remotes(const void *a, const void *b) {
    const struct endpoint *first = &((const struct tcp_socket *)a)->remote,
                          *second = &((const struct tcp_socket *)b)->remote;
    return compare_addresses(&first->address, &second->address) ?: first->port - second->port;
}

void outside_mark(struct tcp_socket *sockets, size_t count, uint32_t *own, size_t own_count) {
    if (count == 0)
        return;
    qsort(sockets, count, sizeof *sockets, compare_remotes);
    if (own_count > 0)
        qsort(own, own_count, sizeof *own, compare_addresses);
    for (struct tcp_socket *each = sockets; each < sockets + count; each++) {
        uint32_t address = each->remote.address;
        struct tcp_socket peer = {.remote = each->local};
        bool is_own = ntohl(address) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET ||
                      (own_count > 0 && bsearch(&address, own, own_count, sizeof *own, compare_addresses));
        each->leads_outside = !is_own && !bsearch(&peer, sockets, count, sizeof *sockets, compare_remotes);
    }
}
