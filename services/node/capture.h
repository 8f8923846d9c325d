/*
 * Takes a snapshot of a VM, and leaves the VM frozen or running as it found it.
 *
 * All that can be done beforehand is: the files are made, the memory file that the VM maps is
 * reflinked, and the disk is flushed. The guest is then frozen while its state is saved, its disk
 * cloned and its dirty pages secured.
 *
 * A disk snapshot freezes nothing where reflinks work, and can be taken of a VM that has ended.
 */
#pragma once

#include "vm.h"

/* Exactly one of `image`, a hold that the callee takes over, and `err` is set. */
typedef void image_fn(void *ctx, struct image *image, const struct error *err);

struct capture;
/* Fills in the time, base and platform of `about`. Sets *handle, and clears it before `done`, which runs
 * later. */
void capture_start(struct capture **handle, struct vm *vm, const Berth__Image *about, Berth__Tenure tenure,
                   image_fn *done, void *ctx);
/* Only together with the end of the VM. Nothing is called back. Takes a cleared handle too. */
void capture_cancel(struct capture **handle);
