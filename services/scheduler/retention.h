/* Removes the rows that are past the `retention` settings. */
#pragma once

void retention_start(void);
