#include "port.h"

#include "base/fs.h"
#include "channel/frame.h"
#include "device.h"
#include "dispatch.h"

enum {
    STREAMS_MAX = 1024,
    /* The streams' budget is this part of the guest's memory, and at least enough for one full window. */
    MEMORY_SHARE = 32,
    BUDGET_MIN = 4 << 20,
    /* Bulk data waits in its stream past this, so that a new answer is never far from the front. */
    BACKLOG_FULL = 128 * 1024,
    BACKLOG_MAX = 4 * 1024 * 1024,
    READ_SIZE = 128 * 1024,
};

static bool transmit(void *unused, const Berth__Packet *packet);

static struct {
    int fd;
    struct watch watch, resume;
    struct evbuffer *in, *out;
    uint64_t nonce;
    bool greeted, refused;
    struct stream_table streams;
} channel = {.fd = -1,
             .streams = {.transmit = transmit, .accept = dispatch_accept, .max_accepted = STREAMS_MAX}};

static void write_out(void) {
    struct evbuffer_iovec part;
    /* The port takes at most 32 KiB a call, and nothing while no host is connected. */
    while (evbuffer_get_length(channel.out) > 0 && evbuffer_peek(channel.out, -1, NULL, &part, 1) > 0) {
        ssize_t written = write(channel.fd, part.iov_base, part.iov_len);
        if (written <= 0)
            return;
        (void)evbuffer_drain(channel.out, written);
    }
}

static bool transmit(void *unused, const Berth__Packet *packet) {
    size_t backlog = evbuffer_get_length(channel.out);
    if (!channel.greeted || backlog >= (packet->payload.len > KIB ? BACKLOG_FULL : BACKLOG_MAX)) {
        channel.refused = true;
        return false;
    }
    (void)frame_write_packet(channel.out, channel.nonce, packet);
    /* With a backlog, the port will say when it has room. */
    if (backlog == 0)
        write_out();
    return true;
}

void port_report_activity(void) {
    if (!channel.greeted || evbuffer_get_length(channel.out) >= BACKLOG_MAX)
        return;
    frame_write_activity(channel.out, channel.nonce);
    write_out();
}

static void on_frame(uint64_t nonce, const Berth__Guest__Frame *frame) {
    bool current = channel.greeted && nonce == channel.nonce;
    if (frame->kind_case == BERTH__GUEST__FRAME__KIND_PACKET && current)
        stream_table_receive(&channel.streams, frame->packet);
    if (frame->kind_case != BERTH__GUEST__FRAME__KIND_HELLO || current)
        return;
    channel.nonce = nonce;
    channel.greeted = true;
    (void)evbuffer_drain(channel.out, evbuffer_get_length(channel.out));
    frame_write_hello(channel.out, nonce);
    write_out();
}

/* True if the port may have more. */
static bool read_in(void) {
    struct evbuffer_iovec space;
    if (evbuffer_reserve_space(channel.in, READ_SIZE, &space, 1) != 1)
        abort();
    size_t size = 0;
    for (ssize_t got; size < READ_SIZE; size += got)
        if ((got = read(channel.fd, (char *)space.iov_base + size, READ_SIZE - size)) <= 0)
            break;
    space.iov_len = size;
    (void)evbuffer_commit_space(channel.in, &space, 1);
    return size == READ_SIZE;
}

static void on_port(void *ctx) {
    if (read_in())
        watch_after(&channel.resume, 0, on_port, NULL);
    for (enum frame_result result = FRAME_READ; result != FRAME_INCOMPLETE;) {
        uint64_t nonce;
        AUTO_PB Berth__Guest__Frame *frame = NULL;
        if ((result = frame_read(channel.in, &nonce, &frame)) == FRAME_READ)
            on_frame(nonce, frame);
    }
    write_out();
    if (channel.refused && evbuffer_get_length(channel.out) < BACKLOG_FULL) {
        channel.refused = false;
        stream_table_flush(&channel.streams);
    }
}

/* Whatever became of the last connection, the host greets anew on this one. */
static void on_connection(int fd) {
    watch_stop(&channel.watch);
    close_at(&channel.fd);
    channel.fd = fd;
    channel.greeted = false;
    (void)evbuffer_drain(channel.in, evbuffer_get_length(channel.in));
    (void)evbuffer_drain(channel.out, evbuffer_get_length(channel.out));
    /* Edge-triggered: with no host connected it is for ever ready, with nothing to read. */
    watch_fd(&channel.watch, channel.fd, EV_READ | EV_WRITE | EV_ET, on_port, NULL);
}

int port_start(struct error *err) {
    channel.streams.budget =
        MAX(file_read_field("/proc/meminfo", "MemTotal:") * 1024 / MEMORY_SHARE, BUDGET_MIN);
    channel.in = checked(evbuffer_new());
    channel.out = checked(evbuffer_new());
    return device_open(on_connection, err);
}
