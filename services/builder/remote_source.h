/* A source of ADD that is a URL or a git repository. Pure. */
#pragma once

#include "base/text.h"

/* Starts out zeroed. Once it has been read no text is NULL. */
struct remote_source {
    bool is_git;
    /* A repository's has no query or fragment. The host has its port. */
    char *url, *host;
    /* What a download is called. */
    char *name;
    /* "" for the default branch, and for all of the repository. */
    char *ref, *subdirectory;
    /* "", a download's ALGORITHM:HEX, or a commit's id or the start of it. */
    char *checksum;
    bool keeps_git_directory, skips_submodules, has_commit_times;
};

bool source_is_remote(const char *source);
/* `checksum` and `keeps_git_directory` are from the instruction's flags. */
int remote_source_parse(const char *source, const char *checksum, bool keeps_git_directory,
                        struct remote_source *out, struct error *err);
void remote_source_done(struct remote_source *remote);
/* Its checksum or its ref says exactly what it holds. */
bool remote_source_is_pinned(const struct remote_source *remote);
