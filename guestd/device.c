#include "device.h"

#include <sys/socket.h>

#include <glob.h>
#include <linux/vm_sockets.h>

#include "base/fs.h"
#include "channel/frame.h"

enum {
    WAIT_MS = 30000
};

static struct {
    int fd;
    struct watch watch;
    void (*connected)(int fd);
} listener;

static void on_incoming(void *ctx) {
    struct sockaddr_vm peer = {0};
    AUTO_CLOSE int fd = accept4(listener.fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer},
                                SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0 && peer.svm_cid == VMADDR_CID_HOST)
        listener.connected(TAKE_FD(fd));
}

/* A snapshot resets every connection, and leaves the listener. */
static int listen_on_vsock(void (*connected)(int fd), struct error *err) {
    struct sockaddr_vm address = {
        .svm_family = AF_VSOCK, .svm_cid = VMADDR_CID_ANY, .svm_port = CHANNEL_VSOCK_PORT};
    listener.connected = connected;
    listener.fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener.fd < 0 || bind(listener.fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        listen(listener.fd, 16) < 0)
        return error_errno(err, "cannot listen on vsock");
    watch_fd(&listener.watch, listener.fd, EV_READ, on_incoming, NULL);
    return 0;
}

static int open_match(const char *pattern, int flags) {
    glob_t found = {0};
    int fd = glob(pattern, 0, NULL, &found) == 0 ? open(found.gl_pathv[0], flags | O_CLOEXEC) : -1;
    globfree(&found);
    return fd;
}

/* A device appears a moment after its driver is loaded, and nothing here would be told. */
int device_open(void (*connected)(int fd), struct error *err) {
    for (int waited = 0; waited < WAIT_MS; waited++) {
        int port = open_match("/dev/vport*p1", O_RDWR | O_NONBLOCK);
        if (port >= 0) {
            connected(port);
            return 0;
        }
        AUTO_CLOSE int vsock =
            open_match("/sys/bus/virtio/drivers/vmw_vsock_virtio_transport/virtio*", O_PATH);
        if (vsock >= 0)
            return listen_on_vsock(connected, err);
        (void)usleep(1000);
    }
    return error_set(err, -ENODEV, "there is neither a virtio-serial port nor vsock");
}
