/*
 * The end of what a VMM and its guest's console have said, through a FIFO that outlives the node agent.
 * It is read only so often, so a guest that floods it loses its own output and costs the node nothing more.
 */
#pragma once

#include "base/loop.h"

enum {
    CONSOLE_KEPT = 8192
};

/* It starts out zeroed. */
struct console {
    char text[CONSOLE_KEPT + 1];
    size_t size;
    /* Nobody has it open for writing any more. */
    bool ended;

    int fd;
    struct watch watch;
    task_fn *changed;
    void *ctx;
};

/* Makes the FIFO, and returns the VMM's end. Blocks. */
int console_make(const char *path, struct error *err);
/* `changed` runs when there is new text, and last at the end. It may stop the console. */
void console_follow(struct console *console, const char *path, task_fn *changed, void *ctx);
/* Takes in what is waiting, and stops. */
void console_stop(struct console *console);

/* Appends, with a space for each NUL, and keeps the last `max` bytes and a NUL. Returns the new length. */
size_t console_keep_tail(char *text, size_t length, size_t max, const void *data, size_t size);

/* The guest has rebooted, halted or powered off because a program in it asked for that. */
#define ERR_REBOOTED (-ESHUTDOWN)
/* Whether the console says why the guest has stopped. `cause` is set either way: to ERR_REBOOTED, or to -EIO.
 */
bool console_explain(const char *text, struct error *cause);
/* A guest without power management can only halt, and Firecracker then stays. */
bool console_has_halted(const char *text);
