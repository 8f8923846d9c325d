/*
 * How a builder has the mounts of a RUN made in an image that may have no programs: it runs guestd as a
 * command, with BUILD_MOUNTS_COMMAND and then mount (KIND SOURCE TARGET ACCESS)...    before the step unmount
 * after it, which also removes all that was staged wipe                                    to clear the disk
 * of deleted files and of commands' output KIND is "bind", whose SOURCE is a name in BUILD_STAGING; "tmpfs",
 * whose SOURCE is its size in bytes or 0; or "secret", whose SOURCE is a file in memory, which loses that
 * name. ACCESS is "ro" or "rw", and for a secret "UID:GID:MODE", in decimal.
 */
#pragma once

#define GUESTD_PROGRAM "/proc/1/exe"
#define BUILD_MOUNTS_COMMAND "build-mounts"
/* On the disk, where the mount on /dev hides it from the step. Only the routes for layers reach it. */
#define BUILD_STAGING "/dev/.berth-build"
