#pragma once

/* Declares `name` as the text of a file, read when this source is compiled. */
#define EMBED(name, path)                                                                                    \
    __asm__(".pushsection .rodata\n" #name ":\n.incbin \"" path "\"\n" #name "_end:\n.byte 0\n.popsection"); \
    extern const char name[] __attribute__((visibility("hidden"))),                                          \
        name##_end[] __attribute__((visibility("hidden")))
/* For a file that is not text. */
#define EMBEDDED_SIZE(name) ((size_t)((uintptr_t)name##_end - (uintptr_t)(name)))
