/* Protobuf messages of any type. A message's `base` member is its ProtobufCMessage. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "base/base.h"

/* Only for messages from pb_unpack() or pb_copy(). Takes NULL. */
void pb_free(void *message);
static inline void pb_free_at(void *at) {
    pb_free(*(void **)at);
}
#define AUTO_PB AUTO(pb_free_at)

struct bytes pb_pack(const ProtobufCMessage *message);
/* NULL if the bytes are no such message. Strings are never NULL; messages inside may be. */
void *pb_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size);
void *pb_copy(const ProtobufCMessage *message);
/* Of two messages of one type. NULL equals only NULL. */
bool pb_equal(const void *a, const void *b);

/* For filling a message that is only packed: protobuf-c has no const. */
static inline ProtobufCBinaryData pb_bytes(const void *data, size_t size) {
    return (ProtobufCBinaryData){.len = size, .data = (uint8_t *)data};
}

/* A `bytes` field as a string for the caller to free; NULL if it holds a NUL. */
char *pb_text(ProtobufCBinaryData bytes);

/* An enum value's name in lower case, without its first word: STATE_RUNNING is "running". */
struct pb_name {
    char text[40];
};
/* A value that the schema lacks gets the name of value 0. */
struct pb_name pb_enum_name(const ProtobufCEnumDescriptor *type, int value);
/* -1 for an unknown name. */
int pb_enum_value(const ProtobufCEnumDescriptor *type, const char *name);

/* The name of a string field, at any depth, that is not UTF-8; or NULL. protobuf-c does not check that. */
const char *pb_find_bad_text(const ProtobufCMessage *message);
