#include "base/pb.h"

#include <ctype.h>

#include "base/text.h"

enum {
    FIELD_NUMBER_MAX = (1 << 29) - 1
};

void pb_free(void *message) {
    protobuf_c_message_free_unpacked(message, NULL);
}

struct bytes pb_pack(const ProtobufCMessage *message) {
    struct bytes packed = {.size = protobuf_c_message_get_packed_size(message)};
    packed.data = checked(malloc(packed.size + 1));
    protobuf_c_message_pack(message, packed.data);
    return packed;
}

/* The name of what is wrong, at any depth: a message with an impossible field, or with `texts` a string. */
static const char *find_fault(const ProtobufCMessage *message, bool texts) {
    for (unsigned i = 0; i < message->n_unknown_fields; i++)
        if (message->unknown_fields[i].tag == 0 || message->unknown_fields[i].tag > FIELD_NUMBER_MAX)
            return message->descriptor->short_name;
    const char *base = (const char *)message, *fault = NULL;
    for (unsigned i = 0; !fault && i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        const void *quantifier = base + field->quantifier_offset, *place = base + field->offset;
        bool is_text = field->type == PROTOBUF_C_TYPE_STRING,
             is_list = field->label == PROTOBUF_C_LABEL_REPEATED;
        if ((is_text ? !texts : field->type != PROTOBUF_C_TYPE_MESSAGE) ||
            (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF && *(const uint32_t *)quantifier != field->id))
            continue;
        void *const *values = is_list ? *(void *const *const *)place : place;
        for (size_t at = 0; !fault && at < (is_list ? *(const size_t *)quantifier : 1); at++)
            if (values[at] && !is_text)
                fault = find_fault(values[at], texts);
            else if (values[at] && !utf8_valid(values[at], strlen(values[at])))
                fault = field->name;
    }
    return fault;
}

const char *pb_find_bad_text(const ProtobufCMessage *message) {
    return find_fault(message, true);
}

/* protobuf-c keeps a field whose number cannot be, and then packs what it cannot read: pb_copy() would abort.
 */
void *pb_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size) {
    ProtobufCMessage *message = protobuf_c_message_unpack(type, NULL, size, data);
    if (message && find_fault(message, false))
        pb_free(TAKE(message));
    return message;
}

void *pb_copy(const ProtobufCMessage *message) {
    AUTO_BYTES struct bytes packed = pb_pack(message);
    return checked(pb_unpack(message->descriptor, packed.data, packed.size));
}

bool pb_equal(const void *a, const void *b) {
    if (!a || !b)
        return a == b;
    AUTO_BYTES struct bytes first = pb_pack(a);
    AUTO_BYTES struct bytes second = pb_pack(b);
    return first.size == second.size && memcmp(first.data, second.data, first.size) == 0;
}

char *pb_text(ProtobufCBinaryData bytes) {
    return bytes.len && memchr(bytes.data, '\0', bytes.len) ? NULL : xmemdup(bytes.data, bytes.len);
}

struct pb_name pb_enum_name(const ProtobufCEnumDescriptor *type, int value) {
    const ProtobufCEnumValue *entry = protobuf_c_enum_descriptor_get_value(type, value) ?: &type->values[0];
    struct pb_name name;
    FORMAT(name.text, "%s", strchr(entry->name, '_') + 1);
    for (char *c = name.text; *c; c++)
        *c = (char)tolower(*c);
    return name;
}

int pb_enum_value(const ProtobufCEnumDescriptor *type, const char *name) {
    for (unsigned i = 0; i < type->n_values; i++)
        if (streq(pb_enum_name(type, type->values[i].value).text, name))
            return type->values[i].value;
    return -1;
}
