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
    /* Its ARGs, and those from before the first FROM, which it borrows. */
    json_t *arguments;
    const json_t *outer_arguments;
    /* NULL for the default. */
    json_t *shell;
    /* It has had a CMD of its own. */
    bool has_command;
};

/* For the ARGs before the first FROM. It has no stage. */
void scene_start_preamble(struct scene *scene, char escape);
void scene_start(struct scene *scene, const struct scene *preamble, struct scene *earlier);
void scene_done(struct scene *scene);

/* With its ARGs and ENVs. NULL on failure. */
char *scene_expand(const struct scene *scene, const char *word, struct error *err);

/* `from` is the stage that a COPY names, or NULL. */
int step_perform(struct scene *scene, const struct instruction *instruction, struct stage *from,
                 struct error *err);
