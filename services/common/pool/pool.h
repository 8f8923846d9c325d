/*
 * A node's storage pool, which several programs share. Format 1:
 *
 *   cache/<hex>/disk         a built-in template, by digest
 *   cache/<org>-<id>/        from the object store: a template's disk, or a base snapshot's memory
 *   images/<name>/           a snapshot: disk; memory, state and `changed` if it is full; and its
 *                            `record`, after which those files never change. A name is used once.
 *   vms/<id>/                one VM: disk, `platform`, the state that it last saved, an empty memory
 *                            file if it was booted, and `record` once it serves a sandbox. QEMU's has
 *                            its sockets and `freed`; Firecracker's has `console` and `diff`
 *   node/key                 the node's private key
 *   node/root.pem            a copy of the installation's root certificate
 *   runtime/<fingerprint>/   the VMM's program and libraries
 *
 * berth-volume owns the first, berth-priv the last, and berth-node the rest. berth-volume may also
 * read images, and fill those that the node has made for it.
 *
 * `changed` and `freed` are sets of pages (pool/pages.h): where memory may differ from the base
 * snapshot's, and what the guest has given back at any time since its VM was launched.
 */
#pragma once

#include "base/fs.h"
#include "pool/jail.h"
#include "stored.pb-c.h"

#define POOL_CACHE "cache"
#define POOL_IMAGES "images"
#define POOL_VMS "vms"
#define POOL_NODE "node"
#define POOL_RUNTIME "runtime"

#define POOL_DISK "disk"
#define POOL_MEMORY "memory"
#define POOL_STATE "state"
#define POOL_CHANGED "changed"
#define POOL_FREED "freed"
#define POOL_DIFF "diff"
#define POOL_PLATFORM "platform"
#define POOL_CONSOLE "console"
#define POOL_RECORD "record"
#define POOL_STATE_MAX (16 * MIB)

#define VM_ID_PREFIX "vm_"
#define BASE_ID_PREFIX "base_"
#define RECORD_FORMAT 1

/* <node.pool_dir>/<area>/<id>/<file>; the last two may be empty. */
struct path pool_path(const char *area, const char *id, const char *file);
#define POOL_PATH(...) (pool_path(__VA_ARGS__).text)

/* Of a stored snapshot's entry in the cache. */
#define POOL_CACHE_NAME(organization_id, id) PATH("%s-%s", organization_id, id)

/* A subvolume on btrfs, and a directory elsewhere. tree_remove() removes either. */
int pool_make_directory(const char *path, mode_t mode, struct error *err);

int64_t pool_free_mib(void);
/* Whether it is close enough to node.min_free_disk_mib for what nobody asked for to make way. */
bool pool_is_tight(void);
/* -ENOSPC if a download of that size would take the room that running guests need. */
int pool_check_room(const char *what, int64_t mib, struct error *err);
/* After a removal from that area: btrfs counts the room as free only after its next commit. Blocks. */
void pool_reclaim(const char *area);

/* A new file of a VM's that its VMM may write: as the group, so that it cannot change the mode. */
int jail_file_make(const char *vm_id, const char *file, struct bytes content, struct error *err);

bool image_name_valid(const char *name);
/* -ENOENT if the image is unfinished. The caller frees *out. */
int image_record_read(const char *name, Berth__ImageRecord **out, struct error *err);

/* -ENOENT if the VM serves no sandbox. The caller frees *out. */
int record_read(const char *path, Berth__SandboxRecord **out, struct error *err);
