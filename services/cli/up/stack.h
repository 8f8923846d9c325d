/*
 * A stack: everything that `berth up` runs, under one directory.
 *
 *   stack.json    what was chosen when it was made, and its secret (format 1; root only)
 *   settings.json the options of `berth up` that it remembers, if any (format 1; root only)
 *   stored        there once its object store has been used, after which that cannot change
 *   revoked.json  bus credentials that are void, if any (format 1)
 *   edge-ca.pem   the root for the names under edge.domain, with its key (root only)
 *   trust/        what `berth env` has each user's clients trust
 *   lock          held by whoever supervises it or takes it down
 *   pool/         the node's pool, mounted from pool.img if it is btrfs
 *   objects/ kernel/ postgres/ nats/ log/
 *   run/          sockets, credentials and status.json, all made anew at each start
 *
 * Its users are numbers with no account, so a purge leaves nothing in /etc.
 */
#pragma once

#include "base/fs.h"
#include "base/id.h"
#include "crypto/crypto.h"
#include "json/json.h"

/* Offsets from the stack's first user id. */
enum stack_user {
    USER_EDGE = 1,
    USER_SCHEDULER,
    USER_NODE,
    USER_VOLUME,
    USER_NATS,
    USER_CREDENTIAL,
    USER_GATEWAY,
    USER_FIRST_JAIL = 100
};

struct stack {
    struct path dir;
    struct id id, api_key;
    /* Every password and key of the stack is derived from it, the master key too. */
    struct sha256_hex secret;
    int64_t uid_base, nats_port;
    /* "btrfs" or "directory"; empty until the pool is made. */
    char pool[16];
    /* The S3 location of its objects; empty for its own directory. */
    char store[640];
    /* It is only a node of a cluster. `grant` is then the directory that `berth cluster node` has made,
     * which is not in stack.json. */
    bool joined;
    struct path grant;
};
#define GRANT_ID_FILE "id"

/* Sets `dir`, from the option's value if that is not NULL. The directory need not exist. */
int stack_locate(struct stack *stack, const char *dir, struct error *err);
/* -ENOENT if the directory holds no stack. */
int stack_load(struct stack *stack, struct error *err);
/* Makes the directory, which must be empty or a stack's. */
int stack_make_directory(const struct stack *stack, struct error *err);
/* Under the lock. */
int stack_load_or_create(struct stack *stack, struct error *err);
int stack_save(const struct stack *stack, struct error *err);

#define IN_STACK(stack, format, ...) PATH("%s/" format, (stack)->dir.text, ##__VA_ARGS__)
uid_t stack_uid(const struct stack *stack, enum stack_user user);
struct sha256 stack_derive(const struct stack *stack, const char *purpose, const char *name);

/* Held until this process ends. -EAGAIN if another has it. */
int stack_lock(const struct stack *stack, struct error *err);
/* The process that holds the lock, or 0. */
pid_t stack_holder(const struct stack *stack);
/* What the supervisor last wrote; NULL if there is none running. */
json_t *stack_status(const struct stack *stack);

/* Makes a directory, or sets that of an existing one: its owner, with a group of the same number, and mode.
 */
int stack_own_directory(const char *path, uid_t owner, mode_t mode, struct error *err);
/* The same, and returns a descriptor of it. */
int stack_open_directory(const char *path, uid_t owner, mode_t mode, struct error *err);
int stack_own_file(const char *path, const char *text, uid_t owner, struct error *err);
