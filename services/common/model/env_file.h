/* Files of NAME=VALUE lines, as --env-file takes them. */
#pragma once

#include "base/text.h"

/*
 * Adds a "NAME=VALUE" for each line, or a "NAME" for one with no value. It takes a BOM, any line ending,
 * blank lines, lines that begin with "#" or "export ", and spaces around the "=". A value is taken as it
 * stands, with no escapes, except that a pair of quotes around it is dropped. One that may end in a
 * comment is refused.
 */
int env_file_parse(struct bytes content, struct strings *out, struct error *err);
