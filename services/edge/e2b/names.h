/* E2B's names for templates, snapshots, builds and sandboxes in Berth's terms, and its pages. */
#pragma once

#include "model/image_name.h"
#include "script.h"

/* NAME or NAME:TAG. */
struct template_name {
    char text[256];
};
/* Without a team before it, and with Berth's default tag for E2B's. What is too long is left malformed. */
struct template_name template_name_of(const char *name);
/* The same, but a tag that is a build's id gives that build's release. */
int template_resolve(struct script *script, const char *name, struct template_name *out, struct error *err);
/* Adds the template's name with each of the field `tags`. */
void read_tagged_names(const struct fields *fields, const char *name, struct strings *out);
/* In SQL, a tag as E2B's clients see it. */
#define E2B_TAG(tag) "coalesce(nullif(" tag ", 'latest'), 'default')"
/* The id of the snapshot that has that id or name; empty if there is none. */
int snapshot_resolve(struct script *script, const char *name, struct id *out, struct error *err);

/* E2B's clients want a build's id to be a UUID. These give it in SQL, of a row of `builds` and of a release.
 */
#define BUILD_UUID(id)                                                                                       \
    "(CASE WHEN " id " ~ '^bld_[0-9a-f]{32}$' THEN substr(" id ", 5) ELSE md5(" id ") END)::uuid::text"
#define RELEASE_UUID(template, digest)                                                                          \
    "coalesce((SELECT " BUILD_UUID(                                                                             \
        "b.id") " FROM builds b WHERE b.project_id = $1 AND b.digest = " digest                                 \
                " AND split_part(b.name, ':', 1) = " template " ORDER BY b.position DESC LIMIT 1), md5(" digest \
                                                              ")::uuid::text)"
/* The native id; empty unless it is a UUID. */
struct id build_id_of(const char *uuid);

/* What every answer about a sandbox has. */
json_t *e2b_sandbox_json(const struct call *call, const char *sandbox_id, const char *template,
                         bool with_tokens);

/* `limit`, and `nextToken` as a position. */
int e2b_page(const struct call *call, int64_t start, int64_t *limit, int64_t *position, struct error *err);
/* The call's result is the rows, of which one more than `limit` was asked for, each with a `position`. */
void e2b_answer_page(struct call *call, const PGresult *rows, int64_t limit,
                     json_t *(*to_json)(const struct call *call, struct row row));

struct source_name {
    char text[IMAGE_NAME_MAX + 1];
    bool is_template;
};
/* What the native routes call it: a template as above, or else an image. ERR_NOT_FOUND if it can be neither.
 */
int source_resolve(struct script *script, const char *name, struct source_name *out, struct error *err);
