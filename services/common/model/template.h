/* Templates' names and configs. Pure. */
#pragma once

#include "base/id.h"
#include "model/spec.h"

#define DEFAULT_TEMPLATE "base"
/* An empty disk, on which images are unpacked. */
#define EMPTY_TEMPLATE "scratch"
/* It is built from its recipe at its first use. */
#define INTERPRETER_TEMPLATE "code-interpreter"
#define DEFAULT_TAG "latest"
/* The metadata key under which a build's sandboxes have its id. */
#define BUILD_METADATA "berth.build"

enum {
    CONFIG_BYTES_MAX = 64 * 1024,
    CONFIG_WORDS_MAX = 256,
    READY_MS_DEFAULT = 60000,
    /* Within the time that a create has. */
    READY_MS_MAX = 300000,
    POOL_SIZE_MAX = 1000,
};

/* Exactly one of `tag` and `digest` is set. A digest may have no name. */
struct template_ref {
    char name[64], tag[64], digest[72];
};
int template_ref_parse(const char *text, struct template_ref *out, struct error *err);
/* Of what a sandbox is made from: a template, or else an image. */
int template_or_image_check(const char *text, struct error *err);
/* A name that a release can be given: NAME or NAME:TAG. */
int template_name_check(const char *text, struct error *err);

bool is_interpreter_template(const char *reference);

/* Both take NULL. */
int template_config_check(const Berth__TemplateConfig *config, struct error *err);
/* Whether a boot has anything to run, or to wait for. */
bool template_starts(const Berth__TemplateConfig *config);

/* Names a kind of warm VM: of that image, or if that is empty of the template at that size. */
struct id stock_key(const char *digest, const Berth__Resources *resources, const char *image_id);
