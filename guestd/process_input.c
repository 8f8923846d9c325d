/* A command's stdin. */
#include <termios.h>

#include "model/wire_error.h"
#include "process.h"
#include "stream/stream.h"

enum {
    /* Writers wait once a command has this much to read; or any, once all commands have the second. */
    INPUT_FULL = 128 * 1024,
    ALL_INPUT_FULL = 4 << 20,
    INPUT_MAX = 16 << 20,
};

/* What all commands have yet to read. */
static size_t all_input;

static void count_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *unused) {
    all_input += change->n_added - change->n_deleted;
}

void process_input_open(struct process *process, int fd) {
    process->input_fd = fd;
    process->input = checked(evbuffer_new());
    (void)checked(evbuffer_add_cb(process->input, count_input, NULL));
}

bool process_input_full(const struct process *process) {
    return evbuffer_get_length(process->input) >= (all_input < ALL_INPUT_FULL ? INPUT_FULL : 1);
}

int process_admit_writer(const struct process *process, size_t size, struct error *err) {
    /* Commands that do not read must not stop the typing into one that does. */
    bool is_harmless = size == 0 || (size < STREAM_WINDOW_MIN && !process_input_full(process));
    if (all_input < INPUT_MAX || is_harmless)
        return 0;
    return error_set(err, ERR_RATE_LIMITED, "the sandbox's commands have %d MiB of input to read first",
                     INPUT_MAX >> 20);
}

void process_input_close(struct process *process) {
    watch_stop(&process->input_watch);
    close_at(&process->input_fd);
    (void)evbuffer_drain(process->input, evbuffer_get_length(process->input));
}

static void on_input_room(void *arg);

static void input_write(struct process *process) {
    bool broken = evbuffer_get_length(process->input) > 0 &&
                  evbuffer_write(process->input, process->input_fd) < 0 && errno != EAGAIN && errno != EINTR;
    bool waiting = evbuffer_get_length(process->input) > 0;
    if (broken || (!waiting && process->input_closed))
        process_input_close(process);
    else if (!waiting)
        watch_stop(&process->input_watch);
    else if (!watch_active(&process->input_watch))
        watch_fd(&process->input_watch, process->input_fd, EV_WRITE, on_input_room, process);
}

static void on_input_room(void *arg) {
    struct process *process = arg;
    /* A terminal whose other side is closed stays ready for ever, and takes nothing. */
    if (process->has_terminal && process->outlets[0].fd < 0)
        process_input_close(process);
    else
        input_write(process);
    process_notify(process);
}

int process_input(struct process *process, const Berth__Guest__Input *input, struct error *err) {
    if (input->positioned && input->offset > process->input_offset)
        return error_set(err, ERR_CONFLICT, "offset is %ju, but stdin has had only %ju bytes",
                         (uintmax_t)input->offset, (uintmax_t)process->input_offset);
    size_t repeated = input->positioned ? MIN(process->input_offset - input->offset, input->data.len) : 0;
    size_t size = input->data.len - repeated;
    if (process->input_fd < 0 || process->input_closed)
        return size == 0 ? 0
                         : error_set(err, ERR_FAILED_PRECONDITION, "%s",
                                     process_ended(process)
                                         ? "the process has ended"
                                         : "the process's stdin is closed, or was not asked for");
    if (evbuffer_get_length(process->input) + size > INPUT_MAX)
        return error_set(err, ERR_RATE_LIMITED, "the process has %d MiB of input to read first",
                         INPUT_MAX >> 20);

    if (size > 0) {
        (void)evbuffer_add(process->input, input->data.data + repeated, size);
        uint8_t last = input->data.data[input->data.len - 1];
        process->input_mid_line = last != '\n' && last != '\r';
    }
    process->input_offset += size;
    /* A terminal has no end of input, only the key that stands for it. Within a line that first ends the
     * line. */
    struct termios modes;
    if (input->close && process->has_terminal && tcgetattr(process->input_fd, &modes) == 0)
        for (int presses = TAKE_AS(process->input_mid_line, false) ? 2 : 1; presses > 0; presses--)
            (void)evbuffer_add(process->input, &modes.c_cc[VEOF], 1);
    process->input_closed = input->close && !process->has_terminal;
    input_write(process);
    return 0;
}
