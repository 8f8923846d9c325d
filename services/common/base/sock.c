#include "base/sock.h"

#include <libgen.h>
#include <netdb.h>
#include <sys/un.h>

#include "base/fs.h"
#include "base/text.h"

DEFINE_CLEANUP(struct addrinfo, freeaddrinfo)

/* An address holds 107 bytes, so the socket is reached through a descriptor of its directory. */
static int unix_socket(const char *path, int type, bool server) {
    struct path directory = path_of("%s", path), name = directory;
    AUTO_CLOSE int parent = open(dirname(directory.text), O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (parent < 0)
        return -1;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    FORMAT(address.sun_path, "/proc/self/fd/%d/%s", parent, basename(name.text));
    AUTO_CLOSE int fd = socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return -1;
    if (!server)
        return connect(fd, (struct sockaddr *)&address, sizeof address) < 0 ? -1 : TAKE_FD(fd);
    (void)unlink(path);
    if (bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        (type != SOCK_DGRAM && listen(fd, 16) < 0))
        return -1;
    return TAKE_FD(fd);
}

int sock_listen(const char *path, int type, struct error *err) {
    int fd = unix_socket(path, type, true);
    return fd < 0 ? error_errno(err, "cannot listen on %s", path) : fd;
}

int sock_connect(const char *path, int type, struct error *err) {
    int fd = unix_socket(path, type, false);
    return fd < 0 ? error_errno(err, "cannot connect to %s", path) : fd;
}

int sock_connect_at(int directory, const char *name, int type) {
    AUTO_CLOSE int file = openat(directory, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (file < 0 || fstat(file, &status) < 0)
        return -errno;
    if (!S_ISSOCK(status.st_mode))
        return -ENOTSOCK;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    FORMAT(address.sun_path, "/proc/self/fd/%d", file);
    AUTO_CLOSE int fd = socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    return fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) < 0 ? -errno : TAKE_FD(fd);
}

int sock_listen_tcp(const char *address, struct error *err) {
    const char *colon = strrchr(address, ':');
    int64_t port;
    if (!colon || colon == address || !text_to_int(colon + 1, 0, 65535, &port))
        return error_set(err, -EINVAL, "\"%s\" is not HOST:PORT", address);
    size_t bracket = *address == '[' && colon[-1] == ']';
    AUTO_FREE char *host = xmemdup(address + bracket, colon - address - 2 * bracket);

    AUTO(freeaddrinfo_at) struct addrinfo *found = NULL;
    int r = getaddrinfo(host, colon + 1, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (r != 0)
        return error_set(err, -EINVAL, "cannot listen on %s: %s", address, gai_strerror(r));
    AUTO_CLOSE int fd = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, found->ai_addr, found->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0)
        return error_errno(err, "cannot listen on %s", address);
    return TAKE_FD(fd);
}

int sock_port(int fd) {
    /* The port is at the same place in both families. */
    struct sockaddr_in6 address = {0};
    socklen_t size = sizeof address;
    return getsockname(fd, (struct sockaddr *)&address, &size) < 0 ? -errno : ntohs(address.sin6_port);
}

void sock_fds_done(struct sock_fds *fds) {
    while (fds->count)
        close_at(&fds->items[--fds->count]);
}

union control {
    char space[CMSG_SPACE(sizeof(int) * SOCK_FDS_MAX)];
    struct cmsghdr header;
};

ssize_t sock_send(int fd, const void *data, size_t size, const struct sock_fds *fds) {
    union control control = {0};
    struct iovec part = {(void *)data, size};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    if (fds && fds->count) {
        size_t length = sizeof(int) * fds->count;
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(length);
        control.header.cmsg_len = CMSG_LEN(length);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(control.space + CMSG_LEN(0), fds->items, length);
    }
    ssize_t sent = sendmsg(fd, &message, MSG_NOSIGNAL);
    return sent < 0 ? -errno : sent;
}

ssize_t sock_receive(int fd, void *data, size_t size, struct sock_fds *fds) {
    union control control = {0};
    struct iovec part = {data, size};
    struct msghdr message = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    ssize_t got = recvmsg(fd, &message, MSG_CMSG_CLOEXEC);
    if (got < 0)
        return -errno;
    if (message.msg_controllen && control.header.cmsg_type == SCM_RIGHTS) {
        fds->count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(fds->items, control.space + CMSG_LEN(0), sizeof(int) * fds->count);
    }
    return message.msg_flags & (MSG_TRUNC | MSG_CTRUNC) ? -EMSGSIZE : got;
}
