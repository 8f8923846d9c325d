#include "wire.h"

#include "base/text.h"

enum {
    RAW = 0xff,
    WIRE_VARINT = 0,
    WIRE_SIZED = 2
};

/* clang-format off */
static const char *const TEXTS[] = {
    "", "a", "\x01", "\xff", "é\n", SOME_SNAPSHOT, "snap_00000000000000000000000001", SOME_KEY, SOME_ORGANIZATION,
    "sbx_00000000000000000000000000", "base_00000000000000000000000000", SOME_HASH, SOME_DIGEST, "base:latest",
    "example.com", "a.example.com", "*.example.com", "192.0.2.1", "192.0.2.0/24", "2001:db8::1", "2001:db8::/32",
    "mirrors", "GET", "/", "/a/b", "Authorization", "Bearer {value}", "{}",
};
static const uint64_t NUMBERS[] = {
    80, 128, 443, 512, 1000, 4095, 4096, 65535, 65536, (1 << 20) - 1, 1 << 20, (1 << 20) + 1, 3 << 20,
    INT32_MAX, UINT32_MAX, UINT64_C(1) << 40, INT64_MAX, UINT64_MAX - 1, UINT64_MAX,
};
/* clang-format on */

uint8_t input_byte(struct input *input) {
    if (input->size == 0)
        return 0;
    input->size--;
    return *input->data++;
}

static void put_varint(struct evbuffer *out, uint64_t value) {
    do
        (void)evbuffer_add(out, &(uint8_t){(value & 0x7f) | (value > 0x7f) << 7}, 1);
    while (value >>= 7);
}

static void put_raw(struct input *input, size_t wanted, struct evbuffer *out) {
    size_t size = MIN(wanted, input->size);
    (void)evbuffer_add(out, input->data, size);
    input->data += size;
    input->size -= size;
}

static void put_text(struct input *input, struct evbuffer *out) {
    uint8_t choice = input_byte(input);
    if (choice < 128) {
        (void)evbuffer_add(out, TEXTS[choice % COUNT(TEXTS)], strlen(TEXTS[choice % COUNT(TEXTS)]));
    } else if (choice < 240) {
        put_raw(input, choice - 128, out);
    } else {
        /* On either side of a limit that is a power of two. */
        size_t size = ((size_t)4 << (choice - 240)) + input_byte(input) % 3 - 1;
        AUTO_FREE char *text = memset(xcalloc(size, 1), 'a', size);
        (void)evbuffer_add(out, text, size);
    }
}

static void put_field(struct input *input, const ProtobufCFieldDescriptor *field, struct evbuffer *out) {
    bool is_text = field->type == PROTOBUF_C_TYPE_STRING || field->type == PROTOBUF_C_TYPE_BYTES;
    if (!is_text && field->type != PROTOBUF_C_TYPE_MESSAGE) {
        uint8_t choice = input_byte(input);
        put_varint(out, field->id << 3 | WIRE_VARINT);
        put_varint(out, choice < 128 ? choice : NUMBERS[choice % COUNT(NUMBERS)]);
        return;
    }
    AUTO_BUFFER struct evbuffer *content = checked(evbuffer_new());
    if (is_text)
        put_text(input, content);
    else
        wire_make(input, field->descriptor, content);
    put_varint(out, field->id << 3 | WIRE_SIZED);
    put_varint(out, evbuffer_get_length(content));
    (void)evbuffer_add_buffer(out, content);
}

void wire_make(struct input *input, const ProtobufCMessageDescriptor *type, struct evbuffer *out) {
    for (uint8_t choice; (choice = input_byte(input)) && type->n_fields;)
        if (choice == RAW)
            put_raw(input, input_byte(input), out);
        else
            put_field(input, &type->fields[(choice - 1) % type->n_fields], out);
}

void *wire_unpack(struct evbuffer *wire, const ProtobufCMessageDescriptor *type) {
    size_t size = evbuffer_get_length(wire);
    void *message = pb_unpack(type, size ? evbuffer_pullup(wire, -1) : (const uint8_t *)"", size);
    (void)evbuffer_drain(wire, size);
    return message;
}

void *wire_message(struct input *input, const ProtobufCMessageDescriptor *type) {
    AUTO_BUFFER struct evbuffer *wire = checked(evbuffer_new());
    wire_make(input, type, wire);
    return wire_unpack(wire, type);
}
