#include "network.h"

#include <net/if.h>
#include <net/if_arp.h>
#include <netinet/ether.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>

#include "base/fs.h"
#include "network/link.h"
#include "pool/jail.h"
#include "redirect.h"

static struct sockaddr ipv4(uint32_t address, int port) {
    struct sockaddr out;
    memcpy(&out, &(struct sockaddr_in){AF_INET, htons(port), {htonl(address)}}, sizeof out);
    return out;
}

static struct sockaddr ethernet(const char *text) {
    struct sockaddr out = {ARPHRD_ETHER};
    memcpy(out.sa_data, ether_aton(text), ETH_ALEN);
    return out;
}

int network_raise_tap(struct error *err) {
    AUTO_CLOSE int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    /* A guest keeps the gateway's MAC address in its memory, and so through a fork or a wake. */
    if (ioctl(control, SIOCSIFHWADDR,
              &(struct ifreq){.ifr_name = JAIL_TAP, .ifr_hwaddr = ethernet(GATEWAY_MAC)}) < 0 ||
        ioctl(control, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = JAIL_TAP, .ifr_flags = IFF_UP}) < 0)
        return error_errno(err, "cannot set the tap up");
    return 0;
}

static void tune(void) {
    static const char *const VALUES[][2] = {
        /* Every refusal is told, so that clients fall back at once. The rules limit how many there are. */
        {"ipv4/icmp_ratemask", "0"},
        /* The table of neighbours is the host's, and a guest's ARP must not add to it. */
        {"ipv4/conf/all/rp_filter", "1"},
        {"ipv4/ip_forward", "0"},
        {"netfilter/nf_conntrack_udp_timeout", "15"},
        {"netfilter/nf_conntrack_udp_timeout_stream", "15"},
        {"netfilter/nf_conntrack_tcp_timeout_syn_sent", "15"},
        {"netfilter/nf_conntrack_tcp_timeout_syn_recv", "15"},
        {"netfilter/nf_conntrack_tcp_timeout_time_wait", "15"},
    };
    for (size_t i = 0; i < COUNT(VALUES); i++)
        (void)file_put(PATH("/proc/sys/net/%s", VALUES[i][0]), VALUES[i][1], &(struct error){0});
}

static int give_address(struct error *err) {
    AUTO_CLOSE int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    /* A permanent entry does not count against the host's limit of neighbours. */
    struct arpreq guest = {ipv4(GUEST_ADDRESS, 0), ethernet(GUEST_MAC), ATF_PERM | ATF_COM,
                           .arp_dev = JAIL_TAP};
    if (ioctl(control, SIOCSIFADDR,
              &(struct ifreq){.ifr_name = JAIL_TAP, .ifr_addr = ipv4(GATEWAY_ADDRESS, 0)}) < 0 ||
        ioctl(control, SIOCSIFNETMASK,
              &(struct ifreq){.ifr_name = JAIL_TAP, .ifr_netmask = ipv4(LINK_NETMASK, 0)}) < 0 ||
        ioctl(control, SIOCSARP, &guest) < 0)
        return error_errno(err, "cannot give the tap its address");
    return 0;
}

static int open_socket(int type, int port, struct sock_fds *out, struct error *err) {
    enum {
        BACKLOG = 512
    };
    struct sockaddr address = ipv4(GATEWAY_ADDRESS, port);
    int fd = out->items[out->count++] = socket(AF_INET, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){type == SOCK_STREAM}, sizeof(int)) < 0 ||
        bind(fd, &address, sizeof address) < 0 || (type == SOCK_STREAM && listen(fd, BACKLOG) < 0))
        return error_errno(err, "cannot listen on port %d in the jail", port);
    return 0;
}

int network_listen(int namespace, struct sock_fds *out, struct error *err) {
    AUTO_CLOSE int home = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    if (home < 0 || setns(namespace, CLONE_NEWNET) < 0)
        return error_errno(err, "cannot enter the jail's network namespace");
    /* Without an address, the host's kernel answers the guest nothing. So that comes after the rules. */
    int r = redirect_install(err);
    tune();
    r = r ?: give_address(err) ?: open_socket(SOCK_STREAM, GATEWAY_TCP_PORT, out, err)
                               ?: open_socket(SOCK_DGRAM, DNS_PORT, out, err);
    if (setns(home, CLONE_NEWNET) < 0)
        abort();
    return r;
}
