#include "decoder.h"

#include <brotli/decode.h>
#include <zstd.h>

#define ZLIB_CONST
#include <zlib.h>

enum coding {
    CODING_GZIP,
    CODING_DEFLATE,
    CODING_BROTLI,
    CODING_ZSTD
};

enum {
    /* As large as Brotli's can be. RFC 9659 lets a server use half of that. */
    ZSTD_WINDOW_BITS = 24,
    GZIP_WINDOW_BITS = MAX_WBITS + 16,
    ZLIB_HEADER_SIZE = 2
};

struct decoder {
    enum coding coding;
    struct evbuffer *input;
    bool is_drained, is_damaged;
    /* It is inside a gzip member, a zstd frame, or the one stream of the other two. */
    bool is_inside;
    /* Made when there is input. */
    z_stream *zlib;
    BrotliDecoderState *brotli;
    ZSTD_DCtx *zstd;
};

/* What one call of a library has left of its input, and of the room for output. */
struct cursor {
    const uint8_t *in;
    size_t in_size;
    uint8_t *out;
    size_t room;
};

enum outcome {
    OUTCOME_DAMAGED,
    OUTCOME_GOES_ON,
    OUTCOME_ENDED
};

struct decoder *decoder_new(const char *coding) {
    static const struct {
        const char *name;
        enum coding coding;
    } KNOWN[] = {{"gzip", CODING_GZIP},
                 {"x-gzip", CODING_GZIP},
                 {"deflate", CODING_DEFLATE},
                 {"br", CODING_BROTLI},
                 {"zstd", CODING_ZSTD}};
    for (size_t i = 0; i < COUNT(KNOWN); i++) {
        if (strcasecmp(coding, KNOWN[i].name) != 0)
            continue;
        struct decoder *decoder = NEW(struct decoder);
        *decoder = (struct decoder){KNOWN[i].coding, checked(evbuffer_new()), .is_drained = true};
        return decoder;
    }
    return NULL;
}

void decoder_free(struct decoder *decoder) {
    if (!decoder)
        return;
    (void)inflateEnd(decoder->zlib);
    free(decoder->zlib);
    BrotliDecoderDestroyInstance(decoder->brotli);
    (void)ZSTD_freeDCtx(decoder->zstd);
    evbuffer_free(decoder->input);
    free(decoder);
}

void decoder_feed(struct decoder *decoder, const void *data, size_t size) {
    (void)evbuffer_add(decoder->input, data, size);
    decoder->is_drained = false;
}

size_t decoder_backlog(const struct decoder *decoder) {
    return evbuffer_get_length(decoder->input);
}

bool decoder_is_drained(const struct decoder *decoder) {
    return decoder->is_drained;
}

bool decoder_is_whole(const struct decoder *decoder) {
    return !decoder->is_inside && decoder_backlog(decoder) == 0;
}

/* "deflate" means zlib's format (RFC 1950), but some servers send the stream without that header. */
static int deflate_window_bits(const struct decoder *decoder) {
    uint8_t header[ZLIB_HEADER_SIZE];
    (void)evbuffer_copyout(decoder->input, header, sizeof header);
    bool has_header = (header[0] & 0x8f) == Z_DEFLATED && (header[0] << 8 | header[1]) % 31 == 0;
    return has_header ? MAX_WBITS : -MAX_WBITS;
}

static enum outcome run_zlib(struct decoder *decoder, struct cursor *cursor) {
    bool is_gzip = decoder->coding == CODING_GZIP;
    if (!decoder->zlib) {
        decoder->zlib = NEW(z_stream);
        if (inflateInit2(decoder->zlib, is_gzip ? GZIP_WINDOW_BITS : deflate_window_bits(decoder)) != Z_OK)
            return OUTCOME_DAMAGED;
    } else if (!decoder->is_inside && (!is_gzip || inflateReset(decoder->zlib) != Z_OK)) {
        return OUTCOME_DAMAGED;
    }
    z_stream *stream = decoder->zlib;
    stream->next_in = cursor->in;
    stream->avail_in = cursor->in_size;
    stream->next_out = cursor->out;
    stream->avail_out = cursor->room;
    int result = inflate(stream, Z_NO_FLUSH);
    cursor->in_size = stream->avail_in;
    cursor->room = stream->avail_out;
    if (result == Z_STREAM_END)
        return OUTCOME_ENDED;
    return result == Z_OK || result == Z_BUF_ERROR ? OUTCOME_GOES_ON : OUTCOME_DAMAGED;
}

static enum outcome run_brotli(struct decoder *decoder, struct cursor *cursor) {
    if (!decoder->brotli)
        decoder->brotli = checked(BrotliDecoderCreateInstance(NULL, NULL, NULL));
    else if (!decoder->is_inside)
        return OUTCOME_DAMAGED;
    BrotliDecoderResult result = BrotliDecoderDecompressStream(decoder->brotli, &cursor->in_size, &cursor->in,
                                                               &cursor->room, &cursor->out, NULL);
    if (result == BROTLI_DECODER_RESULT_SUCCESS)
        return OUTCOME_ENDED;
    return result == BROTLI_DECODER_RESULT_ERROR ? OUTCOME_DAMAGED : OUTCOME_GOES_ON;
}

static enum outcome run_zstd(struct decoder *decoder, struct cursor *cursor) {
    if (!decoder->zstd) {
        decoder->zstd = checked(ZSTD_createDCtx());
        (void)ZSTD_DCtx_setParameter(decoder->zstd, ZSTD_d_windowLogMax, ZSTD_WINDOW_BITS);
    }
    /* The library also reads the formats from before RFC 8878, whose windows have no limit. */
    if (!decoder->is_inside && *cursor->in != (uint8_t)ZSTD_MAGICNUMBER &&
        (*cursor->in & 0xf0) != (uint8_t)ZSTD_MAGIC_SKIPPABLE_START)
        return OUTCOME_DAMAGED;
    ZSTD_inBuffer in = {cursor->in, cursor->in_size};
    ZSTD_outBuffer out = {cursor->out, cursor->room};
    size_t result = ZSTD_decompressStream(decoder->zstd, &out, &in);
    cursor->in_size -= in.pos;
    cursor->room -= out.pos;
    if (ZSTD_isError(result))
        return OUTCOME_DAMAGED;
    return result == 0 ? OUTCOME_ENDED : OUTCOME_GOES_ON;
}

static bool can_run(const struct decoder *decoder) {
    size_t needed = decoder->coding == CODING_DEFLATE && !decoder->zlib ? ZLIB_HEADER_SIZE : 1;
    return decoder->is_inside || decoder_backlog(decoder) >= needed;
}

ssize_t decoder_read(struct decoder *decoder, uint8_t *out, size_t room) {
    static enum outcome (*const RUN[])(struct decoder *, struct cursor *) = {[CODING_GZIP] = run_zlib,
                                                                             [CODING_DEFLATE] = run_zlib,
                                                                             [CODING_BROTLI] = run_brotli,
                                                                             [CODING_ZSTD] = run_zstd};
    while (!decoder->is_damaged && can_run(decoder)) {
        size_t size = evbuffer_get_contiguous_space(decoder->input) ?: decoder_backlog(decoder);
        struct cursor cursor = {size ? evbuffer_pullup(decoder->input, (ssize_t)size) : (uint8_t *)"", size,
                                out, room};
        enum outcome outcome = RUN[decoder->coding](decoder, &cursor);
        (void)evbuffer_drain(decoder->input, size - cursor.in_size);
        decoder->is_damaged = outcome == OUTCOME_DAMAGED;
        decoder->is_inside = outcome != OUTCOME_ENDED;
        if (cursor.room < room && !decoder->is_damaged)
            return (ssize_t)(room - cursor.room);
        if (outcome == OUTCOME_GOES_ON && cursor.in_size == size)
            break;
    }
    decoder->is_drained = !decoder->is_damaged;
    return decoder->is_damaged ? -EBADMSG : 0;
}
