/* Runs a template's start command in a guest that has just booted, and waits until that is ready. */
#pragma once

#include "vm.h"

/* As one of the VM's own calls. With nothing to do, `done` runs at once. `config` may be NULL, and must
 * outlast it. */
void startup_run(struct vm *vm, const Berth__TemplateConfig *config, done_fn *done);

/* For the VM. The second takes NULL. */
void startup_note_output(struct startup *startup, ProtobufCBinaryData data);
void startup_free(struct startup *startup);
