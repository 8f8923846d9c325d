/*
 * Commands, running and ended.
 *
 * A command ends when its first process has, and the others have let go of its output or stopped
 * working: see linger.h. What they write after that is read and dropped, so they live on. Its whole output is
 * kept for 15 minutes more, and its result and the tail of its output until ENDED_MAX newer commands have
 * ended.
 */
#pragma once

#include <uthash.h>

#include "base/id.h"
#include "base/loop.h"
#include "guest.pb-c.h"
#include "journal.h"
#include "linger.h"

struct process;

/* Something that follows a command. It is embedded in its owner. */
struct observer {
    /* Output has come, input has been taken, or the command has ended. It may stop observing. */
    void (*changed)(struct observer *observer);
    /* The command is forgotten, and this has stopped observing. */
    void (*forgotten)(struct observer *observer);
    /* How far a live reader has got; UINT64_MAX for any other. A command follows its fastest reader. */
    uint64_t (*position)(struct observer *observer);
    struct observer *prev, *next;
};

struct outlet {
    struct process *process;
    int fd;
    struct watch watch;
};

struct process {
    struct id id;
    /* What the host is told. Its command line is cut short. */
    Berth__Guest__Process *info;
    struct journal journal;
    struct observer *observers;

    /* NULL once no process is left in it. */
    struct cgroup *cgroup;
    struct outlet outlets[2];
    bool has_terminal, throttled;
    /* It warmed the VM up before that had a sandbox, whose user is not shown it. */
    bool hidden;
    /* How much output the observers have been told of. */
    uint64_t announced;
    struct watch timer, throttle_timer, gather_timer;

    struct evbuffer *input;
    int input_fd;
    struct watch input_watch;
    uint64_t input_offset;
    bool input_closed, input_mid_line;

    /* As in struct child. */
    pid_t session;
    int leader;

    /* The first process has been reaped; the command may still linger, or wait for its killed tree. */
    bool reaped, lingers, killed, timed_out;
    int wait_status;
    struct lingering linger;
    /* What its timeout has left once `timer` fires, and when that is; 0 without a timeout. */
    int64_t time_left_ms, step_ends_at;

    UT_hash_handle hh;
    struct process *prev, *next;
};

void processes_start(void);
/* While the workload is being ended, no command starts, and none waits for its readers. */
void processes_set_ending(bool ending);

int process_start(const Berth__Guest__Start *start, struct process **out, struct error *err);
int process_find(const char *id, struct process **out, struct error *err);
/* The same, but a pid or a tag also finds one that has just ended. */
int process_recall(const char *id, struct process **out, struct error *err);
/* Oldest first; follow `next`. */
struct process *processes_running(void);
bool process_ended(const struct process *process);

void process_observe(struct process *process, struct observer *observer);
void process_unobserve(struct process *process, struct observer *observer);
/* A reader has moved on. */
void process_reconsider(struct process *process);

/* Tells the observers that something has changed. */
void process_notify(struct process *process);

/* Takes `fd` over, which may be -1. Closing drops what the command has not read. */
void process_input_open(struct process *process, int fd);
void process_input_close(struct process *process);
/* Whether it has so much input to read that writers should wait. */
bool process_input_full(const struct process *process);
/* Each new writer brings a message that cannot be held back, so there is a limit to them. */
int process_admit_writer(const struct process *process, size_t size, struct error *err);
int process_input(struct process *process, const Berth__Guest__Input *input, struct error *err);
int process_signal(struct process *process, const Berth__Guest__Signal *signal, struct error *err);
int process_resize(struct process *process, const Berth__Guest__Terminal *size, struct error *err);
