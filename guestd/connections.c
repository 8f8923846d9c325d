#include "connections.h"

#include <ifaddrs.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>

#include "modules.h"
#include "outside.h"
#include "procfs.h"

#define STATE_BIT(state) (1U << (state))
/* Those that wait for the other end. One that is still being opened goes on trying by itself. */
#define WAITING_STATES (STATE_BIT(TCP_ESTABLISHED) | STATE_BIT(TCP_FIN_WAIT1) | STATE_BIT(TCP_FIN_WAIT2))
#define PEER_STATES (WAITING_STATES | STATE_BIT(TCP_SYN_RECV) | STATE_BIT(TCP_CLOSE_WAIT))

enum {
    NAMESPACES_MAX = 1024,
    ADDRESSES_MAX = 4096,
    SOCKETS_MAX = 131072,
    /* The most that the kernel puts in one datagram of a dump. */
    DUMP_SIZE = 32 * 1024
};

struct survey {
    /* `diag` is a sock_diag socket that was made in that namespace. */
    struct {
        ino_t inode;
        int diag;
    } namespaces[NAMESPACES_MAX];
    uint32_t addresses[ADDRESSES_MAX];
    struct tcp_socket *sockets;
    size_t namespace_count, address_count, socket_count, socket_room;
};

static _Atomic int64_t packets_at_last_reset;

static int64_t packets_received(void) {
    return file_read_field("/sys/class/net/eth0/statistics/rx_packets", "");
}

int connections_start(struct error *err) {
    /* Now, or each wake from a snapshot that lacks it would wait for it. A kernel may have it built in. */
    int r = modules_load("tcp_diag", err);
    return r == -ENOENT ? 0 : r;
}

bool connections_may_exist(void) {
    int64_t packets = packets_received();
    return packets < 0 || packets != packets_at_last_reset;
}

static int ask(int diag, uint16_t type, uint16_t flags, struct inet_diag_req_v2 request) {
    request.sdiag_protocol = IPPROTO_TCP;
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 request;
    } message = {{.nlmsg_len = sizeof message, .nlmsg_type = type, .nlmsg_flags = NLM_F_REQUEST | flags},
                 request};
    return send(diag, &message, sizeof message, 0) < 0 ? -1 : 0;
}

static void add_socket(struct survey *survey, size_t namespace, const struct inet_diag_msg *found) {
    const struct inet_diag_sockid *id = &found->id;
    bool is_mapped = found->idiag_family == AF_INET6 && id->idiag_dst[0] == 0 && id->idiag_dst[1] == 0 &&
                     id->idiag_dst[2] == htonl(0xffff);
    /* A guest has no IPv6 to the outside. */
    if ((found->idiag_family != AF_INET && !is_mapped) || survey->socket_count == SOCKETS_MAX)
        return;
    if (survey->socket_count == survey->socket_room) {
        survey->socket_room = MAX(2 * survey->socket_room, 64);
        survey->sockets = xrealloc(survey->sockets, survey->socket_room, sizeof *survey->sockets);
    }
    size_t word = is_mapped ? 3 : 0;
    survey->sockets[survey->socket_count++] =
        (struct tcp_socket){.local = {id->idiag_src[word], id->idiag_sport},
                            .remote = {id->idiag_dst[word], id->idiag_dport},
                            .namespace = namespace,
                            .family = found->idiag_family,
                            .state = found->idiag_state,
                            .id = *id};
}

/* -1 with errno. */
static int list_sockets(struct survey *survey, size_t namespace, uint8_t family) {
    int diag = survey->namespaces[namespace].diag;
    if (ask(diag, SOCK_DIAG_BY_FAMILY, NLM_F_DUMP,
            (struct inet_diag_req_v2){.sdiag_family = family, .idiag_states = PEER_STATES}) < 0)
        return -1;
    _Alignas(struct nlmsghdr) char buffer[DUMP_SIZE];
    for (ssize_t size; (size = recv(diag, buffer, sizeof buffer, 0)) > 0;) {
        for (struct nlmsghdr *header = (struct nlmsghdr *)buffer; NLMSG_OK(header, size);
             header = NLMSG_NEXT(header, size)) {
            /* Both begin with a negative errno, or with 0. */
            if (header->nlmsg_type == NLMSG_DONE || header->nlmsg_type == NLMSG_ERROR) {
                errno = -*(int *)NLMSG_DATA(header);
                return errno ? -1 : 0;
            }
            add_socket(survey, namespace, NLMSG_DATA(header));
        }
    }
    return -1;
}

static void list_addresses(struct survey *survey) {
    struct ifaddrs *all;
    if (getifaddrs(&all) < 0)
        return;
    for (struct ifaddrs *each = all; each && survey->address_count < ADDRESSES_MAX; each = each->ifa_next)
        if (each->ifa_addr && each->ifa_addr->sa_family == AF_INET)
            survey->addresses[survey->address_count++] =
                ((struct sockaddr_in *)each->ifa_addr)->sin_addr.s_addr;
    freeifaddrs(all);
}

/* Enters the network namespace of that process, unless it has been seen. */
static int visit(struct survey *survey, pid_t pid, struct error *err) {
    AUTO_CLOSE int fd = open(PATH("/proc/%d/ns/net", pid), O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 || survey->namespace_count == NAMESPACES_MAX)
        return 0;
    for (size_t i = 0; i < survey->namespace_count; i++)
        if (survey->namespaces[i].inode == status.st_ino)
            return 0;
    int diag = -1;
    if (setns(fd, CLONE_NEWNET) < 0 ||
        (diag = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG)) < 0)
        return error_errno(err, "cannot enter the network namespace of process %d", pid);
    size_t namespace = survey->namespace_count++;
    survey->namespaces[namespace].inode = status.st_ino;
    survey->namespaces[namespace].diag = diag;
    list_addresses(survey);
    if (list_sockets(survey, namespace, AF_INET) < 0 || list_sockets(survey, namespace, AF_INET6) < 0)
        return error_errno(err, "cannot list connections");
    return 0;
}

static void survey_free(struct survey *survey) {
    for (size_t i = 0; i < survey->namespace_count; i++)
        close_at(&survey->namespaces[i].diag);
    free(survey->sockets);
    free(survey);
}
DEFINE_CLEANUP(struct survey, survey_free)

int connections_reset(struct error *err) {
    int64_t packets = packets_received();
    AUTO(survey_free_at) struct survey *survey = NEW(struct survey);
    AUTO_CLOSE int home = open("/proc/1/ns/net", O_RDONLY | O_CLOEXEC);
    AUTO_DIR DIR *proc = opendir("/proc");
    int r = 0;
    for (pid_t pid; r == 0 && (pid = proc_next(proc));)
        r = visit(survey, pid, err);
    /* Or the thread would keep a container's namespace alive. */
    (void)setns(home, CLONE_NEWNET);
    if (r < 0)
        return r;

    outside_mark(survey->sockets, survey->socket_count, survey->addresses, survey->address_count);
    for (size_t i = 0; i < survey->socket_count; i++) {
        const struct tcp_socket *each = &survey->sockets[i];
        /* The kernel acts before the send returns. It refuses only a socket that has closed meanwhile. */
        if (each->leads_outside && STATE_BIT(each->state) & WAITING_STATES)
            (void)ask(survey->namespaces[each->namespace].diag, SOCK_DESTROY, 0,
                      (struct inet_diag_req_v2){.sdiag_family = each->family, .id = each->id});
    }
    packets_at_last_reset = packets;
    return 0;
}
