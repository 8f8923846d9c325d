#include "console.h"

#include "base/fs.h"

enum {
    FIFO_BYTES = 65536,
    REST_MS = 50,
    QUOTED_MAX = 300
};

int console_make(const char *path, struct error *err) {
    /* Its own reader, so that it can write while no node agent runs. */
    int fd = mkfifo(path, 0600) < 0 ? -1 : open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    return fd < 0 ? error_errno(err, "cannot make %s", path) : fd;
}

size_t console_keep_tail(char *text, size_t length, size_t max, const void *data, size_t size) {
    size_t added = MIN(size, max), kept = MIN(length, max - added);
    memmove(text, text + length - kept, kept);
    for (size_t i = 0; i < added; i++)
        text[kept + i] = (char)(((const char *)data)[size - added + i] ?: ' ');
    text[kept + added] = '\0';
    return kept + added;
}

static void take_in(struct console *console) {
    static char fresh[FIFO_BYTES];
    ssize_t got = read(console->fd, fresh, sizeof fresh);
    console->ended = got == 0;
    console->size = console_keep_tail(console->text, console->size, CONSOLE_KEPT, fresh, MAX(got, 0));
}

static void listen_again(void *arg);

static void on_readable(void *arg) {
    struct console *console = arg;
    take_in(console);
    if (console->ended)
        watch_stop(&console->watch);
    else
        watch_after(&console->watch, REST_MS, listen_again, console);
    console->changed(console->ctx);
}

static void listen_again(void *arg) {
    struct console *console = arg;
    watch_fd(&console->watch, console->fd, EV_READ, on_readable, console);
}

void console_follow(struct console *console, const char *path, task_fn *changed, void *ctx) {
    console->fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    console->changed = changed;
    console->ctx = ctx;
    /* Failing to open it says nothing about the VMM. */
    if (console->fd < 0)
        return;
    /* A FIFO whose writer went before it was opened never becomes readable. Reading it tells. */
    take_in(console);
    if (console->ended || console->size > 0)
        watch_after(&console->watch, 0, on_readable, console);
    else
        listen_again(console);
}

void console_stop(struct console *console) {
    if (!TAKE(console->changed))
        return;
    take_in(console);
    watch_stop(&console->watch);
    close_at(&console->fd);
}

bool console_has_halted(const char *text) {
    return strstr(text, "reboot: System halted") || strstr(text, "reboot: Power ");
}

/* The kernel prints these lines however quiet it is, and restarts after a panic without the "reboot:" one. */
bool console_explain(const char *text, struct error *cause) {
    const char *line = strstr(text, "error guestd: ") ?: strstr(text, "Kernel panic");
    bool has_panicked = strstr(text, "Kernel panic");
    if (!has_panicked && strstr(text, "reboot: Restarting system"))
        error_set(cause, ERR_REBOOTED, "the guest rebooted");
    else if (!has_panicked && console_has_halted(text))
        error_set(cause, ERR_REBOOTED, "the guest powered off");
    else if (line)
        error_set(cause, -EIO, "the guest stopped: %.*s", (int)MIN(strcspn(line, "\r\n"), QUOTED_MAX), line);
    else
        error_set(cause, -EIO, "the guest stopped");
    return line || cause->code == ERR_REBOOTED;
}
