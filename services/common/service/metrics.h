/* The process's metrics, as schemas/metrics.def lists them. Only the event loop's thread may call these. */
#pragma once

#include "base/loop.h"

enum metric {
#define METRIC(id, kind, name, help) METRIC_##id,
#include "metrics.def"
#undef METRIC
};

/* `labels` is as in the text format, without the braces; LABELS() makes it. It may be empty. */
void metric_add(enum metric metric, const char *labels, double amount);
void metric_set(enum metric metric, const char *labels, double value);
void metric_observe(enum metric metric, const char *labels, int64_t microseconds);

struct labels {
    char text[192];
};
/* Takes names and values in turn, then NULL. */
struct labels labels_of(const char *name, ...) __attribute__((sentinel));
#define LABELS(...) (labels_of(__VA_ARGS__, NULL).text)

/* In Prometheus's text format. */
void metrics_write(struct evbuffer *out);
