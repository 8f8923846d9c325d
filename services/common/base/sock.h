/* Sockets. Those returned are close-on-exec and non-blocking. */
#pragma once

#include <sys/socket.h>

#include "base/base.h"

#define SOCK_FDS_MAX 8

/* Unix sockets, at a path of any length. sock_listen() replaces a stale one; a datagram socket is only bound.
 */
int sock_listen(const char *path, int type, struct error *err);
int sock_connect(const char *path, int type, struct error *err);

/* For a directory that someone untrusted writes: `name` must itself be a socket. Returns -errno. */
int sock_connect_at(int directory, const char *name, int type);

/* Listens on "HOST:PORT"; an IPv6 address is in brackets. May block on a name. */
int sock_listen_tcp(const char *address, struct error *err);
int sock_port(int fd);

/* Descriptors that travel with a message. */
struct sock_fds {
    int items[SOCK_FDS_MAX];
    size_t count;
};
void sock_fds_done(struct sock_fds *fds);

/* Both return a byte count or -errno. A datagram that does not fit is -EMSGSIZE. */
ssize_t sock_send(int fd, const void *data, size_t size, const struct sock_fds *fds);
ssize_t sock_receive(int fd, void *data, size_t size, struct sock_fds *fds);
