#include "service/metrics.h"

#include <stdarg.h>
#include <uthash.h>

#include "base/text.h"

enum {
    /* Of one metric. */
    SERIES_MAX = 2048
};

static const double BOUNDS[] = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600};

struct series {
    struct labels labels;
    /* A histogram's is its sum. */
    double value;
    uint64_t count, within[COUNT(BOUNDS)];
    UT_hash_handle hh;
};

enum kind {
    COUNTER,
    GAUGE,
    HISTOGRAM
};

static struct family {
    const char *name, *help;
    struct series *series;
    enum kind kind;
} families[] = {
#define METRIC(id, kind, name, help) {name, help, NULL, kind},
#include "metrics.def"
#undef METRIC
};

struct labels labels_of(const char *name, ...) {
    struct labels labels = {0};
    va_list args;
    va_start(args, name);
    for (; name; name = va_arg(args, const char *)) {
        const char *value = va_arg(args, const char *);
        size_t used = strlen(labels.text);
        /* A peer may have chosen the value, so it is cut where it would need an escape. */
        text_format(labels.text + used, sizeof labels.text - used, "%s%s=\"%.*s\"", used ? "," : "", name,
                    (int)MIN(strspn(value, LOWER UPPER DIGITS "_-./:{}* "), 72), value);
    }
    va_end(args);
    return labels;
}

static struct series *series_of(enum metric metric, const char *labels) {
    static struct series overflow;
    struct series *series;
    HASH_FIND_STR(families[metric].series, labels, series);
    if (series || HASH_COUNT(families[metric].series) >= SERIES_MAX)
        return series ?: &overflow;
    series = NEW(struct series);
    FORMAT(series->labels.text, "%s", labels);
    HASH_ADD_STR(families[metric].series, labels.text, series);
    return series;
}

void metric_add(enum metric metric, const char *labels, double amount) {
    series_of(metric, labels)->value += amount;
}

void metric_set(enum metric metric, const char *labels, double value) {
    series_of(metric, labels)->value = value;
}

void metric_observe(enum metric metric, const char *labels, int64_t microseconds) {
    struct series *series = series_of(metric, labels);
    double seconds = (double)MAX(microseconds, 0) / 1e6;
    series->value += seconds;
    series->count++;
    for (size_t i = 0; i < COUNT(BOUNDS); i++)
        series->within[i] += seconds <= BOUNDS[i];
}

static void write_histogram(struct evbuffer *out, const char *name, const struct series *series) {
    const char *labels = series->labels.text, *comma = *labels ? "," : "";
    for (size_t i = 0; i < COUNT(BOUNDS); i++)
        (void)evbuffer_add_printf(out, "%s_bucket{%s%sle=\"%g\"} %ju\n", name, labels, comma, BOUNDS[i],
                                  (uintmax_t)series->within[i]);
    (void)evbuffer_add_printf(out, "%s_bucket{%s%sle=\"+Inf\"} %ju\n%s_sum{%s} %.6f\n%s_count{%s} %ju\n",
                              name, labels, comma, (uintmax_t)series->count, name, labels, series->value,
                              name, labels, (uintmax_t)series->count);
}

void metrics_write(struct evbuffer *out) {
    static const char *const KINDS[] = {"counter", "gauge", "histogram"};
    for (const struct family *family = families; family < families + COUNT(families); family++) {
        if (family->series)
            (void)evbuffer_add_printf(out, "# HELP %s %s\n# TYPE %s %s\n", family->name, family->help,
                                      family->name, KINDS[family->kind]);
        for (const struct series *series = family->series; series; series = series->hh.next) {
            if (family->kind == HISTOGRAM)
                write_histogram(out, family->name, series);
            else
                (void)evbuffer_add_printf(out, "%s{%s} %.15g\n", family->name, series->labels.text,
                                          series->value);
        }
    }
}
