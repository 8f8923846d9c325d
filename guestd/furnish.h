/* Adds what programs expect and an image may lack. Failure is the image's doing, and is not reported. */
#pragma once

#include <sys/types.h>

#include "base/base.h"

/* The command's PATH, for a login shell to put back. */
#define SAVED_PATH "BERTH_PATH"

/* At each boot, and after a layer. */
void furnish_disk(void);
/* After a layer, which may have brought the settings of the machine that it was made on. */
void furnish_layer(void);
/* Mounts cover the disk's /run, which was opened before. Programs expect what their packages put there. */
void furnish_run(int covered);

/* These make the directories above, and write nothing if the path is so already. */
void furnish_file(const char *path, const char *text, mode_t mode);
void furnish_link(const char *path, const char *target);
