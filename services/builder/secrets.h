/* The build's secrets, which only this process and the memory of a step's sandbox ever hold. */
#pragma once

#include "json/fields.h"

/* From the order's `secrets`. A problem sticks in the fields' error. */
void secrets_read(const struct fields *options);
/* NULL if there is none with that id. A NUL follows the value. */
const struct bytes *secret_find(const char *id);
/* For a command's `env`. NULL if it is no text. */
json_t *secret_as_text(const char *id, struct error *err);

/*
 * Passes a command's output on with "*" over each line of a secret, unless that is very short. The last bytes
 * of an unfinished line are held back until more comes, or the end.
 */
typedef void output_fn(const void *data, size_t size);
void secrets_mask(bool is_stderr, const void *data, size_t size, output_fn *pass);
void secrets_mask_end(output_fn *pass);
