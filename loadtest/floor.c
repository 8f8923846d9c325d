/*
 * The baseline for every benchmark: the same QEMU, snapshot and guestd, with no jail, bus, database
 * or HTTP. It reads one order per line, and answers with the milliseconds that it took:
 *
 *   restore         clone the disk, start QEMU, load the snapshot, get the guest's first answer
 *   exec WORD...    run a command straight down the guest channel, and drop its output
 *   read PATH       read a file the same way, and drop it
 *   write PATH MIB  write that many MiB
 *   stat PATH       ask about a file the same way
 *   end             end that QEMU
 *   bus URL         send a request through that NATS server, and get its reply
 *   ready           nothing
 *
 * usage: berth-floor BASE_DIRECTORY SCRATCH_DIRECTORY kvm|emulation
 */
#include <net/if.h>

#include <linux/if_tun.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/id.h"
#include "base/sock.h"
#include "channel/link.h"
#include "channel/message.h"
#include "host/host.h"
#include "model/spec.h"
#include "pool/pool.h"
#include "qemu_command.h"
#include "round_trip.h"
#include "settings/settings.h"

#define ACTION(name) BERTH__GUEST__ACTION__ACTION_##name

enum {
    LIMIT_MS = 300000
};

static bool transmit(void *unused, const Berth__Packet *packet);

static struct {
    const char *base, *scratch;
    char *qemu;
    bool kvm;
    int tap;
    pid_t pid;
    struct link *link;
    struct stream_table streams;
    struct stream *call;
    uint64_t left_to_write;
    bool ends_with_answer;
    struct watch deadline;
    struct error err;
} bare = {.streams.transmit = transmit};

static _Noreturn void fail(void *why) {
    (void)fprintf(stderr, "berth-floor: %s\n", (const char *)why);
    exit(1);
}

static int must(int result) {
    if (result < 0)
        fail(*bare.err.message ? bare.err.message : strerror(errno));
    return result;
}

static void run_until_stopped(void) {
    watch_after(&bare.deadline, LIMIT_MS, fail, "the guest does not answer");
    loop_run();
}

static bool transmit(void *unused, const Berth__Packet *packet) {
    return link_send(bare.link, packet);
}

static void on_connect(void *ctx) {
    link_connected(bare.link,
                   must(sock_connect(PATH("%s/channel.sock", bare.scratch), SOCK_STREAM, &bare.err)));
}

static void on_up(void *ctx) {
    loop_stop();
}

static bool on_packet(void *ctx, const Berth__Packet *packet) {
    stream_table_receive(&bare.streams, packet);
    return true;
}

static void replace(char **text, const char *old, const char *new) {
    char *at = strstr(*text, old);
    if (!at)
        return;
    AUTO_FREE char *before = *text;
    *text = xasprintf("%.*s%s%s", (int)(at - before), before, new, at + strlen(old));
}

static _Noreturn void become_qemu(const int *fds, size_t count) {
    Berth__Resources resources = resources_with_defaults(NULL);
    struct strings argv = {0};
    strings_add(&argv, "%s", bare.qemu);
    qemu_command(&argv, &(struct machine_spec){"floor", "base", &resources}, bare.kvm, 0);
    for (size_t i = 1; i < argv.count; i++) {
        replace(&argv.items[i], JAIL_DISK, PATH("%s/disk", bare.scratch));
        replace(&argv.items[i], JAIL_MEMORY, PATH("%s/" POOL_MEMORY, bare.base));
        replace(&argv.items[i], JAIL_FIRMWARE, "/usr/share/qemu");
    }
    for (int i = 0; i < (int)count; i++)
        must(dup2(fds[i], 100 + i));
    for (int i = 0; i < (int)count; i++)
        must(dup2(100 + i, JAIL_TAP_FD + i));
    (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
    char *preload = xasprintf("LD_PRELOAD=%s", host_installed("lib/berth/libberth-shim.so").text);
    must(execve(bare.qemu, argv.items, (char *[]){preload, NULL}));
    abort();
}

static void restore(void) {
    static const struct link_handler HANDLER = {on_connect, on_up, on_packet};
    must(file_clone(PATH("%s/" POOL_DISK, bare.base), PATH("%s/disk", bare.scratch), 0600, &bare.err));
    AUTO_CLOSE int monitor = must(sock_listen(PATH("%s/monitor.sock", bare.scratch), SOCK_STREAM, &bare.err));
    AUTO_CLOSE int channel = must(sock_listen(PATH("%s/channel.sock", bare.scratch), SOCK_STREAM, &bare.err));
    AUTO_CLOSE int state = must(open(PATH("%s/" POOL_STATE, bare.base), O_RDONLY | O_CLOEXEC));
    if ((bare.pid = must(fork())) == 0)
        become_qemu((int[]){bare.tap, monitor, channel, state}, 4);
    bare.link = link_new(&HANDLER, NULL);
    run_until_stopped();
}

static void end(void) {
    link_free(TAKE(bare.link));
    (void)kill(bare.pid, SIGKILL);
    (void)waitpid(bare.pid, NULL, 0);
    must(unlink(PATH("%s/disk", bare.scratch)));
}

static void on_message(void *ctx, const void *data, size_t size) {
    AUTO_PB Berth__Guest__Response *response =
        checked(pb_unpack(&berth__guest__response__descriptor, data, size));
    bool exited = response->kind_case == BERTH__GUEST__RESPONSE__KIND_EXITED;
    if (response->kind_case == BERTH__GUEST__RESPONSE__KIND_ERROR)
        fail(response->error->message);
    if (exited && response->exited->exit_code != 0)
        fail("the command failed");
    if (exited || bare.ends_with_answer || response->kind_case == BERTH__GUEST__RESPONSE__KIND_DONE) {
        stream_close(TAKE(bare.call));
        loop_stop();
    }
}

static void on_closed(void *ctx, const struct error *err) {
    fail((void *)err->message);
}

static void on_writable(void *ctx) {
    static uint8_t bytes[STREAM_CHUNK];
    if (!*bytes)
        memset(bytes, 'x', sizeof bytes);
    while (bare.left_to_write > 0 && stream_writable(bare.call)) {
        Berth__Guest__Data data = BERTH__GUEST__DATA__INIT;
        data.bytes = pb_bytes(bytes, MIN(sizeof bytes, bare.left_to_write));
        data.last = (bare.left_to_write -= data.bytes.len) == 0;
        stream_send(bare.call, &GUEST_REQUEST(DATA, data, &data)->base);
    }
}

static void call(const Berth__Guest__Request *request) {
    static const struct stream_handler HANDLER = {on_message, on_writable, on_closed};
    bare.ends_with_answer =
        request->kind_case == BERTH__GUEST__REQUEST__KIND_FILE && request->file->action == ACTION(STAT);
    bare.call = stream_open(&bare.streams, NULL, &HANDLER, NULL);
    stream_send(bare.call, &request->base);
    on_writable(NULL);
    run_until_stopped();
}

static void exec(const struct strings *words) {
    AUTO_FREE ProtobufCBinaryData *argv = xcalloc(words->count, sizeof *argv);
    struct id id = id_new("");
    Berth__Guest__Start start = BERTH__GUEST__START__INIT;
    for (size_t i = 1; i < words->count; i++)
        argv[start.n_argv++] = pb_bytes(words->items[i], strlen(words->items[i]));
    start.argv = argv;
    start.id = id.text;
    start.attach = true;
    call(GUEST_REQUEST(START, start, &start));
}

static void use_file(Berth__Guest__Action action, const char *path, const char *mib_to_write) {
    Berth__Guest__File file = BERTH__GUEST__FILE__INIT;
    file.action = action;
    file.path = pb_bytes(path, strlen(path));
    bare.left_to_write = strtoull(mib_to_write, NULL, 10) * MIB;
    call(GUEST_REQUEST(FILE, file, &file));
}

int main(int argc, char **argv) {
    if (argc != 4)
        fail("usage: berth-floor BASE_DIRECTORY SCRATCH_DIRECTORY kvm|emulation");
    allocator_tune();
    bare.base = argv[1];
    bare.scratch = argv[2];
    bare.kvm = streq(argv[3], "kvm");
    must(settings_load("", NULL, &bare.err));
    if (!(bare.qemu = program_find(setting_text("priv.qemu"))))
        fail("there is no QEMU");
    /* One tap, made outside the timing, serves every restore. */
    AUTO_CLOSE int home = must(open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC));
    must(unshare(CLONE_NEWNET));
    bare.tap = must(open("/dev/net/tun", O_RDWR | O_CLOEXEC));
    must(ioctl(bare.tap, TUNSETIFF, &(struct ifreq){.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR}));
    must(setns(home, CLONE_NEWNET));

    for (char line[1024]; fgets(line, sizeof line, stdin);) {
        AUTO(strings_done) struct strings words = {0};
        line[strcspn(line, "\n")] = '\0';
        strings_add_words(&words, line);
        const char *order = words.count ? words.items[0] : "";
        int64_t started = clock_now();
        if (streq(order, "restore") && !bare.link)
            restore();
        else if (streq(order, "exec") && bare.link)
            exec(&words);
        else if (streq(order, "read") && bare.link && words.count == 2)
            use_file(ACTION(READ), words.items[1], "0");
        else if (streq(order, "stat") && bare.link && words.count == 2)
            use_file(ACTION(STAT), words.items[1], "0");
        else if (streq(order, "write") && bare.link && words.count == 3)
            use_file(ACTION(WRITE), words.items[1], words.items[2]);
        else if (streq(order, "bus") && words.count == 2)
            must(round_trip(words.items[1], &bare.err));
        else if (streq(order, "end") && bare.link)
            end();
        else if (!streq(order, "ready"))
            fail("unknown or untimely order");
        printf("%.3f\n", (double)(clock_now() - started) / 1000);
        (void)fflush(stdout);
    }
    if (bare.link)
        end();
    return 0;
}
