#include "report.h"

#include <stdarg.h>

#include "base/fs.h"
#include "base/text.h"
#include "json/json.h"

enum {
    TEXT_MAX = 1024,
    OUTPUT_PIECE = 32768,
    CHARACTER_MAX = 4
};

static bool mid_line;

static void send_report(json_t *given) {
    AUTO_JSON json_t *report = given;
    AUTO_FREE char *line = json_line(report);
    (void)dprintf(STDOUT_FILENO, "%s\n", line);
}

void report_accepted(const char *name) {
    send_report(json_pack("{ss}", "accepted", name));
}

static void send_line(bool is_step, const char *text) {
    AUTO_FREE char *safe = text_printable(text);
    AUTO_FREE char *line =
        xasprintf("%s%s%s\n", TAKE_AS(mid_line, false) ? "\n" : "", is_step ? "==> " : "    ", safe);
    send_report(json_pack("{so so*}", "log", json_text(line), "step", is_step ? json_text(safe) : NULL));
}

#define DEFINE_LINE(name, is_step)                                                                           \
    void name(const char *format, ...) {                                                                     \
        char text[TEXT_MAX];                                                                                 \
        va_list args;                                                                                        \
        va_start(args, format);                                                                              \
        (void)vsnprintf(text, sizeof text, format, args);                                                    \
        va_end(args);                                                                                        \
        send_line(is_step, text);                                                                            \
    }
DEFINE_LINE(report_step, true)
DEFINE_LINE(report_note, false)

/* How many of the last bytes begin a character and do not finish it. */
static size_t unfinished(const uint8_t *text, size_t size) {
    for (size_t back = 1; back <= MIN(size, CHARACTER_MAX - 1); back++) {
        uint8_t byte = text[size - back];
        if ((byte & 0xc0) != 0x80)
            return (byte >= 0xf0 ? 4U : byte >= 0xe0 ? 3U : byte >= 0xc0 ? 2U : 1U) > back ? back : 0;
    }
    return 0;
}

void report_output(const void *data, size_t size) {
    static uint8_t piece[OUTPUT_PIECE + CHARACTER_MAX];
    static size_t held;
    for (size_t at = 0, taken; at < size; at += taken) {
        taken = MIN(size - at, OUTPUT_PIECE);
        memcpy(piece + held, (const uint8_t *)data + at, taken);
        size_t whole = held + taken;
        held = unfinished(piece, whole);
        mid_line = piece[whole - 1] != '\n';
        send_report(json_pack("{so}", "log", json_lossy(piece, whole - held)));
        memmove(piece, piece + whole - held, held);
    }
}

void report_retry_after(int64_t seconds) {
    send_report(json_pack("{sI}", "retry_after_s", (json_int_t)seconds));
}

void report_success(const char *digest) {
    send_report(json_pack("{ss}", "digest", digest));
}

void report_failure(const struct error *err) {
    send_report(json_pack("{so si}", "error", json_text(err->message), "code", err->code));
}
