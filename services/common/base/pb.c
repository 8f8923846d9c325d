#include "base/pb.h"

#include <ctype.h>

#include "base/text.h"

void pb_free(void *message) {
    protobuf_c_message_free_unpacked(message, NULL);
}

struct bytes pb_pack(const ProtobufCMessage *message) {
    struct bytes packed = {.size = protobuf_c_message_get_packed_size(message)};
    packed.data = checked(malloc(packed.size + 1));
    protobuf_c_message_pack(message, packed.data);
    return packed;
}

void *pb_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size) {
    return protobuf_c_message_unpack(type, NULL, size, data);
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

static const char *find_bad_value(const ProtobufCFieldDescriptor *field, const void *value) {
    if (!value)
        return NULL;
    if (field->type == PROTOBUF_C_TYPE_MESSAGE)
        return pb_find_bad_text(value);
    return utf8_valid(value, strlen(value)) ? NULL : field->name;
}

const char *pb_find_bad_text(const ProtobufCMessage *message) {
    const char *base = (const char *)message, *bad = NULL;
    for (unsigned i = 0; !bad && i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        const void *quantifier = base + field->quantifier_offset, *place = base + field->offset;
        if ((field->type != PROTOBUF_C_TYPE_STRING && field->type != PROTOBUF_C_TYPE_MESSAGE) ||
            (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF && *(const uint32_t *)quantifier != field->id))
            continue;
        bool is_list = field->label == PROTOBUF_C_LABEL_REPEATED;
        void *const *values = is_list ? *(void *const *const *)place : place;
        for (size_t at = 0; !bad && at < (is_list ? *(const size_t *)quantifier : 1); at++)
            bad = find_bad_value(field, values[at]);
    }
    return bad;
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
