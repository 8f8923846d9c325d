#include "end.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <openssl/err.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"

enum {
    /* With libevent's own header, this fills a 64 KiB allocation. */
    READ_BYTES = 63 * 1024,
    RECORD_BYTES = 16 * 1024,
    /* The credit that a meter can save up. */
    BURST_MS = 100,
    KEEPALIVE_S = 60
};

void end_init(struct end *end, struct meter *meter, task_fn *wake, void *ctx) {
    *end = (struct end){-1,
                        .in = checked(evbuffer_new()),
                        .out = checked(evbuffer_new()),
                        .meter = meter,
                        .wake = wake,
                        .ctx = ctx};
}

void end_attach(struct end *end, int fd) {
    end->fd = fd;
    (void)setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    (void)setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    (void)setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEPALIVE_S}, sizeof(int));
}

static BIO *socket_bio(const struct end *end) {
    return checked(BIO_new_socket(end->fd, BIO_NOCLOSE));
}

void end_start_tls(struct end *end, SSL *tls) {
    size_t size = evbuffer_get_length(end->in);
    BIO *first = size ? checked(BIO_new(BIO_s_mem())) : socket_bio(end);
    if (size)
        (void)BIO_write(first, evbuffer_pullup(end->in, -1), (int)size);
    (void)evbuffer_drain(end->in, size);
    SSL_set0_rbio(tls, first);
    SSL_set0_wbio(tls, socket_bio(end));
    end->tls = tls;
    end->replaying = size;
    end->handshaking = end->readable = true;
}

void end_close(struct end *end) {
    watch_stop(&end->reading);
    watch_stop(&end->writing);
    watch_stop(&end->metering);
    SSL_free(TAKE(end->tls));
    close_at(&end->fd);
    end->handshaking = end->reads = end->writes = false;
    end->ended = end->shut = true;
}

void end_done(struct end *end) {
    end_close(end);
    evbuffer_free(end->in);
    evbuffer_free(end->out);
}

static void on_readable(void *arg) {
    struct end *end = arg;
    end->readable = true;
    end->wake(end->ctx);
}

/* TLS may have needed to write in order to read. */
static void on_writable(void *arg) {
    ((struct end *)arg)->blocked = false;
    on_readable(arg);
}

/* How long until the meter has credit. */
static int64_t meter_wait_ms(struct meter *meter) {
    if (!meter->bytes_per_s)
        return 0;
    int64_t now = clock_monotonic_ms(), passed = MIN(now - meter->at_ms, MINUTE_MS);
    meter->at_ms = now;
    meter->credit = MIN(meter->credit + passed * meter->bytes_per_s / SECOND_MS,
                        meter->bytes_per_s * BURST_MS / SECOND_MS);
    return meter->credit > 0 ? 0 : 1 - meter->credit * SECOND_MS / meter->bytes_per_s;
}

/* After a TLS call that moved nothing. Returns whether the end has changed. */
static bool note_tls_stop(struct end *end, int result) {
    int why = SSL_get_error(end->tls, result);
    end->blocked |= why == SSL_ERROR_WANT_WRITE;
    if (why == SSL_ERROR_WANT_READ && TAKE_AS(end->replaying, false)) {
        SSL_set0_rbio(end->tls, socket_bio(end));
        return false;
    }
    if (why == SSL_ERROR_WANT_READ || why == SSL_ERROR_WANT_WRITE)
        return false;
    end->ended = true;
    end->broken = why != SSL_ERROR_ZERO_RETURN || end->handshaking;
    end->shut |= end->broken;
    end->failure = ERR_peek_error();
    /* After a write has met a reset, a read sees an ordinary end. "RH" is the wait for a record's header. */
    end->lacked_alert = ERR_GET_REASON(end->failure) == SSL_R_UNEXPECTED_EOF_WHILE_READING &&
                        !end->was_reset && streq(SSL_rstate_string(end->tls), "RH");
    ERR_clear_error();
    return true;
}

static bool shake_hands(struct end *end) {
    if (!TAKE_AS(end->readable, false))
        return false;
    int result = SSL_do_handshake(end->tls);
    end->handshaking = result != 1;
    return result == 1 || note_tls_stop(end, result);
}

static size_t receive_tls(struct end *end, uint8_t *space) {
    size_t size = 0, got;
    while (size < READ_BYTES && (TAKE_AS(end->readable, false) || SSL_has_pending(end->tls))) {
        if (!SSL_read_ex(end->tls, space + size, READ_BYTES - size, &got)) {
            (void)note_tls_stop(end, 0);
            break;
        }
        size += got;
    }
    return size;
}

static size_t receive_plain(struct end *end, uint8_t *space) {
    ssize_t got = read(end->fd, space, READ_BYTES);
    end->readable = false;
    /* The error goes to whichever call comes first. */
    end->broken = got < 0 ? errno != EAGAIN : got == 0 && end->was_reset;
    end->ended = got == 0 || end->broken;
    end->shut |= end->broken;
    return MAX(got, 0);
}

bool end_read(struct end *end) {
    if (end->fd < 0 || end->ended)
        return false;
    if (end->handshaking)
        return shake_hands(end);
    if (!(end->readable || (end->tls && SSL_has_pending(end->tls))) ||
        evbuffer_get_length(end->in) >= END_BUFFER)
        return false;
    int64_t wait_ms = meter_wait_ms(end->meter);
    if (wait_ms) {
        watch_after(&end->metering, wait_ms, on_readable, end);
        return false;
    }
    struct evbuffer_iovec space;
    if (evbuffer_reserve_space(end->in, READ_BYTES, &space, 1) != 1)
        abort();
    space.iov_len = end->tls ? receive_tls(end, space.iov_base) : receive_plain(end, space.iov_base);
    (void)evbuffer_commit_space(end->in, &space, 1);
    end->meter->credit -= end->meter->bytes_per_s ? (int64_t)space.iov_len : 0;
    return space.iov_len || end->ended;
}

/* False once it has to wait. A peer that has stopped reading may still have an answer to be read. */
static bool send_some(struct end *end) {
    size_t size = MIN(evbuffer_get_length(end->out), RECORD_BYTES), sent;
    if (end->tls && SSL_write_ex(end->tls, evbuffer_pullup(end->out, (ssize_t)size), size, &sent))
        return evbuffer_drain(end->out, sent) == 0;
    if (!end->tls && evbuffer_write(end->out, end->fd) > 0)
        return true;
    end->blocked = end->tls ? SSL_get_error(end->tls, 0) == SSL_ERROR_WANT_WRITE : errno == EAGAIN;
    end->shut = end->was_reset = !end->blocked;
    ERR_clear_error();
    return false;
}

static void set_cork(const struct end *end, int on) {
    (void)setsockopt(end->fd, IPPROTO_TCP, TCP_CORK, &on, sizeof on);
}

bool end_write(struct end *end) {
    size_t before = evbuffer_get_length(end->out);
    /* TLS writes a record at a time, and each would be a packet that wakes the reader. */
    bool corks = end->tls && !end->blocked && before > RECORD_BYTES;
    if (corks)
        set_cork(end, true);
    while (end->fd >= 0 && !end->handshaking && !end->blocked && !end->shut &&
           evbuffer_get_length(end->out) && send_some(end))
        continue;
    if (corks)
        set_cork(end, false);
    if (end->shut)
        (void)evbuffer_drain(end->out, before);
    return evbuffer_get_length(end->out) != before;
}

void end_wait(struct end *end) {
    bool reads = end->fd >= 0 && !end->ended && evbuffer_get_length(end->in) < END_BUFFER &&
                 !(end->meter->bytes_per_s && watch_active(&end->metering));
    bool writes = end->fd >= 0 && end->blocked && !end->shut;
    if (reads && !end->reads)
        watch_fd(&end->reading, end->fd, EV_READ, on_readable, end);
    else if (!reads && end->reads)
        watch_stop(&end->reading);
    if (writes && !end->writes)
        watch_fd(&end->writing, end->fd, EV_WRITE, on_writable, end);
    else if (!writes && end->writes)
        watch_stop(&end->writing);
    end->reads = reads;
    end->writes = writes;
}

enum ending end_ending(const struct end *end) {
    if (!end->broken)
        return ENDING_CLEAN;
    return end->lacked_alert ? ENDING_NO_ALERT : ENDING_CUT;
}

bool end_shut(struct end *end, bool whole) {
    if (end->fd < 0 || end->shut || end->blocked || (evbuffer_get_length(end->out) && !end->handshaking))
        return false;
    int result = end->tls && whole && !end->handshaking ? SSL_shutdown(end->tls) : 0;
    end->blocked = result < 0 && SSL_get_error(end->tls, result) == SSL_ERROR_WANT_WRITE;
    ERR_clear_error();
    if (end->blocked)
        return false;
    (void)shutdown(end->fd, SHUT_WR);
    return end->shut = end->shut_by_us = true;
}

bool end_has_delivered(const struct end *end) {
    struct tcp_info info = {0};
    (void)getsockopt(end->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return end->broken || end->was_reset || (!info.tcpi_unacked && !info.tcpi_notsent_bytes);
}
