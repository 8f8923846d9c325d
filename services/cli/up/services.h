/* The programs of a stack, and what each is given. */
#pragma once

#include "supervisor.h"

enum {
    STAGE_STORES,
    STAGE_SERVICES,
    SERVICE_COUNT = 9
};

/* Sets the settings that follow from the stack. Refuses those that the user gave and may not. */
int services_configure(struct stack *stack, struct error *err);
/* Also writes their credentials and configuration. */
int services_describe(struct stack *stack, struct child children[SERVICE_COUNT], size_t *count,
                      struct error *err);

/* With the stores up. */
int services_set_up_stores(const struct stack *stack, struct error *err);
/* With the services up: suspends every sandbox. */
int services_vacate(const struct stack *stack, struct error *err);
/* With every service stopped: ends all VMs and unmounts the pool. */
int services_put_away(const struct stack *stack, struct error *err);

/* Whether the setting's value is one to keep from sight; and whether it is the path of a file. */
bool services_setting_is_secret(const char *key);
bool services_setting_is_file(const char *key);
