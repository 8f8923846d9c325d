/*
 * Turns an input into a protobuf message of any type. Raw bytes would seldom get past a check of an id or a
 * digest, so the input mostly chooses among fields and likely values. Where it asks for it, it is taken raw.
 */
#pragma once

#include "base/loop.h"
#include "base/pb.h"

struct input {
    const uint8_t *data;
    size_t size;
};

#define SOME_SNAPSHOT "snap_00000000000000000000000000"
#define SOME_KEY "dek_00000000000000000000000000"
#define SOME_ORGANIZATION "org_default"
#define SOME_HASH "0123456789abcdef0123456789abcdef"
#define SOME_DIGEST ("sha256:" SOME_HASH SOME_HASH)

/* 0 at the end. */
uint8_t input_byte(struct input *input);
/* Appends the wire form of a message. Whatever `out` holds already is merged with it when that is read. */
void wire_make(struct input *input, const ProtobufCMessageDescriptor *type, struct evbuffer *out);
/* Empties the buffer. NULL if it holds no such message. */
void *wire_unpack(struct evbuffer *wire, const ProtobufCMessageDescriptor *type);
void *wire_message(struct input *input, const ProtobufCMessageDescriptor *type);
