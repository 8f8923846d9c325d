#include "model/output.h"

void output_done(struct output *output) {
    bytes_done(&output->out.kept);
    bytes_done(&output->err.kept);
}

void output_add(struct output *output, bool is_stderr, const void *data, size_t size) {
    struct output_stream *own = is_stderr ? &output->err : &output->out;
    struct output_stream *other = is_stderr ? &output->out : &output->err;
    size_t share = (output->limit + is_stderr) / 2;
    size_t room = MAX(share, output->limit - other->kept.size);
    size_t part = MIN(size, room - own->kept.size);
    own->written += size;
    if (part == 0)
        return;
    if (own->kept.size + part > own->capacity) {
        own->capacity = MIN(2 * (own->kept.size + part), room);
        own->kept.data = xrealloc(own->kept.data, own->capacity, 1);
    }
    memcpy(own->kept.data + own->kept.size, data, part);
    own->kept.size += part;
    other->kept.size = MIN(other->kept.size, output->limit - own->kept.size);
}

void output_finish(struct output *output, const Berth__Guest__Process *ended) {
    output->has_gap |= ended->output_cut;
    output->out.written = MAX(output->out.written, ended->stdout_bytes);
    output->err.written = MAX(output->err.written, ended->stderr_bytes);
}

size_t output_size(const struct output *output) {
    return output->out.kept.size + output->err.kept.size;
}

uint64_t output_omitted(const struct output_stream *stream) {
    return MIN(stream->written - stream->kept.size, INT64_MAX);
}

bool output_truncated(const struct output *output) {
    return output->has_gap || output_omitted(&output->out) || output_omitted(&output->err);
}
