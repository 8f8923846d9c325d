/* Conditions on a row of `nodes`. */
#pragma once

#define NODE_IS_SILENT "seen_at < now() - interval '10 s'"
