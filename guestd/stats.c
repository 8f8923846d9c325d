#include "stats.h"

#include <sys/statvfs.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "cgroup.h"
#include "identity.h"
#include "port.h"
#include "process.h"

enum {
    SAMPLE_MS = 5000,
    PAST_MAX = 3600000 / SAMPLE_MS,
    /* Below these a guest is idle, whatever daemons tick in it. The first is of one CPU. */
    BUSY_CPU_PERMILLE = 50,
    BUSY_NETWORK_BYTES = 16 * 1024,
};

static struct {
    struct watch timer;
    int64_t at_ms, period_ms;
    uint64_t cpu_us, network_bytes;
    uint32_t cpu_permille;
} last;

/* A ring, of one sandbox: a fork does not inherit it. */
static struct {
    struct id sandbox_id;
    Berth__Guest__Stats samples[PAST_MAX];
    size_t count;
    int64_t at_ms;
} past;

static uint64_t network_counter(const char *direction) {
    return MAX(file_read_field(PATH("/sys/class/net/eth0/statistics/%s_bytes", direction), ""), 0);
}

static uint64_t memory(const char *label) {
    return MAX(file_read_field("/proc/meminfo", label), 0) * KIB;
}

static Berth__Guest__Stats measure(void) {
    struct statvfs disk = {0};
    (void)statvfs("/", &disk);
    Berth__Guest__Stats stats = BERTH__GUEST__STATS__INIT;
    stats.time = clock_now();
    stats.vcpu = sysconf(_SC_NPROCESSORS_ONLN);
    stats.cpu_us = cgroups_cpu_us();
    stats.cpu_permille = last.cpu_permille;
    stats.memory_total = memory("MemTotal:");
    stats.memory_used = stats.memory_total - memory("MemAvailable:");
    stats.memory_cached = memory("Cached:");
    stats.disk_total = disk.f_blocks * disk.f_frsize;
    stats.disk_used = (disk.f_blocks - disk.f_bavail) * disk.f_frsize;
    stats.network_received = network_counter("rx");
    stats.network_sent = network_counter("tx");
    for (const struct process *process = processes_running(); process; process = process->next)
        stats.running_commands += !process->hidden;
    return stats;
}

static void sample(void *ctx) {
    int64_t now = clock_monotonic_ms();
    uint64_t cpu = cgroups_cpu_us(), network = network_counter("rx") + network_counter("tx");
    last.cpu_permille = last.at_ms ? (cpu - last.cpu_us) / MAX(now - last.at_ms, 1) : 0;
    if (last.cpu_permille >= BUSY_CPU_PERMILLE ||
        (last.at_ms && network - last.network_bytes >= BUSY_NETWORK_BYTES))
        port_report_activity();
    last.at_ms = now;
    last.cpu_us = cpu;
    last.network_bytes = network;
    if (past.count && now - past.at_ms < SAMPLE_MS - SECOND_MS / 2)
        return;
    past.at_ms = now;
    past.samples[past.count++ % PAST_MAX] = measure();
}

static void on_first_sample(void *ctx) {
    sample(NULL);
    watch_every(&last.timer, last.period_ms, sample, NULL);
}

/* The first sample waits, so that it is no part of creating the sandbox. */
void stats_start(int64_t sample_ms) {
    if (!streq(past.sandbox_id.text, identity()->sandbox_id))
        past.count = 0;
    past.sandbox_id = id_from(identity()->sandbox_id);
    sample_ms = MIN(sample_ms ?: SAMPLE_MS, SAMPLE_MS);
    if (TAKE_AS(last.period_ms, sample_ms) != sample_ms)
        watch_after(&last.timer, MIN(sample_ms, SECOND_MS), on_first_sample, NULL);
}

int serve_stats(struct stream *stream, const Berth__Guest__Request *request, struct error *err) {
    Berth__Guest__Stats stats = measure();
    respond(stream, GUEST_RESPONSE(STATS, stats, &stats));
    stream_finish(stream);
    return 0;
}

int serve_past_stats(struct stream *stream, const Berth__Guest__Request *request, struct error *err) {
    for (size_t i = past.count - MIN(past.count, PAST_MAX); i < past.count; i++)
        respond(stream, GUEST_RESPONSE(STATS, stats, &past.samples[i % PAST_MAX]));
    return respond_end(stream, NULL);
}
