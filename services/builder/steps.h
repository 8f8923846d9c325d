/* What each instruction but FROM does to its stage. */
#pragma once

#include "dockerfile.h"
#include "stage.h"
#include "words.h"

#define PLATFORM "linux/amd64"

/* A stage, with what only its instructions see. Starts out zeroed. */
struct scene {
    struct stage stage;
    char escape;
    /* Its ARGs that no ENV has set since, and those from before the first FROM, which it borrows. */
    json_t *arguments;
    const json_t *outer_arguments;
    /* It has had a CMD of its own. */
    bool has_command;
};

/* For the ARGs before the first FROM. It has no stage. */
void scene_start_preamble(struct scene *scene, char escape, const char *target);
void scene_start(struct scene *scene, const struct scene *preamble, struct scene *earlier);
void scene_done(struct scene *scene);

/* Its ARGs and ENVs, for the caller to free. */
json_t *scene_variables(const struct scene *scene);
/* With those. NULL on failure. */
char *scene_expand(const struct scene *scene, const char *word, struct error *err);
/* For the caller to free: from its working directory, and as copy_destination() has it. */
char *scene_path(const struct scene *scene, const char *path);
/* The words of an instruction's JSON list, or those that have its shell run `script`. */
json_t *scene_command(const struct scene *scene, const struct instruction *instruction, const char *script);

/* Adds the names of the stages, templates and images that the instruction reads. */
int step_list_sources(const struct scene *scene, const struct instruction *instruction, struct strings *out,
                      struct error *err);
/* `sources` has a stage for each of those. */
int step_perform(struct scene *scene, const struct instruction *instruction, struct stage *const *sources,
                 struct error *err);
