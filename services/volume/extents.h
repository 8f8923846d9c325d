/* Finds where a file may differ from another without reading either. This blocks. */
#pragma once

#include "pool/pages.h"

/* Takes out of the set the pages that both files are known to keep in the same place on the disk. */
void extents_drop_shared(struct pages *pages, int fd, int other_fd);
