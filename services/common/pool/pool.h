/*
 * A node's storage pool, which several programs share. Format 1:
 *
 *   templates/<hex>/disk     a template, by digest; berth-volume writes it
 *   bases/<id>/              a base snapshot: disk, memory, state; never changed once it has this name
 *   vms/<id>/                one VM: disk, sockets, memory while it boots, and `record` once it
 *                            serves a sandbox
 *   node/key                 the node's private key
 *   runtime/<fingerprint>/   the VMM's program and libraries
 *
 * berth-volume owns the first, berth-priv the last, and berth-node the rest.
 */
#pragma once

#include "base/fs.h"
#include "pool/jail.h"
#include "stored.pb-c.h"

#define POOL_TEMPLATES "templates"
#define POOL_BASES "bases"
#define POOL_VMS "vms"
#define POOL_NODE "node"
#define POOL_RUNTIME "runtime"

#define POOL_DISK "disk"
#define POOL_MEMORY "memory"
#define POOL_STATE "state"
#define POOL_RECORD "record"

#define VM_ID_PREFIX "vm_"
#define BASE_ID_PREFIX "base_"
#define RECORD_FORMAT 1

/* <node.pool_dir>/<area>/<id>/<file>; the last two may be empty. */
struct path pool_path(const char *area, const char *id, const char *file);
#define POOL_PATH(...) (pool_path(__VA_ARGS__).text)

/* A subvolume on btrfs, and a directory elsewhere. tree_remove() removes either. */
int pool_make_directory(const char *path, mode_t mode, struct error *err);

/* -ENOENT if the VM serves no sandbox. The caller frees *out. */
int record_read(const char *path, Berth__SandboxRecord **out, struct error *err);
