#include "host/reach.h"

#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>

#include "base/text.h"
#include "model/wire_error.h"
#include "settings/settings.h"

enum {
    LISTED_MAX = 256
};

static struct cidr listed[LISTED_MAX];
static size_t listed_count;
static struct mnl_socket *routes;

int reach_read_list(struct error *err) {
    AUTO_FREE char *copy = xstrdup(setting_text("gateway.allow_private"));
    for (char *rest = copy, *item; (item = strsep(&rest, ", \t"));)
        if (*item && (listed_count == LISTED_MAX || !cidr_parse(item, &listed[listed_count++])))
            return error_set(
                err, -EINVAL,
                "gateway.allow_private must be at most %d ranges such as 10.1.0.0/16; \"%s\" is not one",
                LISTED_MAX, item);
    return 0;
}

int reach_prepare(struct error *err) {
    if (reach_read_list(err) < 0)
        return err->code;
    routes = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (!routes || mnl_socket_bind(routes, 0, MNL_SOCKET_AUTOPID) < 0)
        return error_errno(err, "cannot read the host's routes");
    return 0;
}

bool reach_is_listed(struct address address) {
    for (size_t i = 0; i < listed_count; i++)
        if (cidr_contains(listed[i], address))
            return true;
    return false;
}

/* The kernel is asked each time, since a host's addresses change. It answers within the call. */
static bool is_own(struct address address) {
    _Alignas(struct nlmsghdr) char buffer[4096] = {0};
    bool v4 = address_is_v4(address);
    struct nlmsghdr *message = mnl_nlmsg_put_header(buffer);
    message->nlmsg_type = RTM_GETROUTE;
    message->nlmsg_flags = NLM_F_REQUEST;
    struct rtmsg *route = mnl_nlmsg_put_extra_header(message, sizeof *route);
    *route = (struct rtmsg){.rtm_family = v4 ? AF_INET : AF_INET6, .rtm_dst_len = v4 ? 32 : 128};
    mnl_attr_put(message, RTA_DST, route->rtm_dst_len / 8, address.bytes + (v4 ? ADDRESS_V4_AT : 0));
    if (mnl_socket_sendto(routes, message, message->nlmsg_len) < 0 ||
        mnl_socket_recvfrom(routes, buffer, sizeof buffer) < 0)
        return true;
    return message->nlmsg_type == RTM_NEWROUTE && route->rtm_type != RTN_UNICAST;
}

static bool is_port_in(const char *key, int port) {
    return strtol((strrchr(setting_text(key), ':') ?: ":") + 1, NULL, 10) == port;
}

int reach_check(struct address address, int port, struct error *err) {
    bool is_listed = reach_is_listed(address),
         is_berths = is_port_in("edge.listen", port) || is_port_in("bus.url", port);
    if (!is_listed && !address_is_public(address))
        return error_set(
            err, ERR_FORBIDDEN,
            "its address is private, and the operator has not listed it in gateway.allow_private");
    if ((!is_listed || is_berths) && is_own(address))
        return error_set(err, ERR_FORBIDDEN, "its address is the host's own");
    return 0;
}
