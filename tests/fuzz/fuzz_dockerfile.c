/* What a build reads as text: a Dockerfile with its words, .dockerignore, an image's name and a registry's
 * challenge. */
#include "fuzz.h"
#include "model/mirrors.h"
#include "services/builder/challenge.h"
#include "services/builder/dockerfile.h"
#include "services/builder/mode.h"
#include "services/builder/mount_spec.h"
#include "services/builder/remote_source.h"
#include "services/builder/words.h"
#include "tar/ignore.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO_BYTES struct bytes text = {xmemdup(data, size), size};
    AUTO(dockerfile_done) struct dockerfile dockerfile = {0};
    AUTO(ignore_done) struct ignore ignore = {0};
    AUTO_JSON json_t *variables = json_pack("{ss ss}", "A", "a b", "B", "");
    const char *whole = (char *)text.data;
    struct error err;
    if (dockerfile_parse(text, &dockerfile, &err) == 0)
        for (size_t i = 0; i < dockerfile.count; i++)
            assert(*dockerfile.instructions[i].text && dockerfile.instructions[i].line > 0);
    free(word_expand(whole, (struct scope){variables, '\\', size % 3}, &err));
    AUTO(dockerfile_done) struct dockerfile trigger = {0};
    AUTO(mount_spec_done) struct mount_spec mount = {0};
    AUTO(remote_source_done) struct remote_source remote = {0};
    AUTO_FREE char *url = xasprintf("https://%s", whole);
    (void)dockerfile_parse_trigger(whole, &trigger, &err);
    (void)mount_spec_parse(whole, (struct scope){variables, '\\'}, &mount, &err);
    (void)mode_apply(whole, &(mode_t){0644});
    if (remote_source_parse(url, "", false, &remote, &err) == 0)
        assert(*remote.name && !strchr(remote.name, '/') && !streq(remote.name, ".."));
    free(challenge_parameter(whole, "realm"));

    struct image_name image;
    if (image_name_parse(whole, "registry.example.com", &image, &err) == 0)
        assert(!strpbrk(image.repository, " ?#%") && !strstr(image.repository, "/.."));
    assert(mirrors_of(whole, DOCKER_HUB, (struct endpoint[MIRRORS_MAX]){0}, &err) <= MIRRORS_MAX);
    AUTO_FREE char *path = path_clean(whole + strlen(whole) / 2);
    assert(*path != '/' && !strstr(path, "//") && !skip_prefix(path, "../") && !strstr(path, "/../"));
    if (ignore_parse(&ignore, text, &err) == 0)
        (void)(ignore_matches(&ignore, path) + ignore_has_exception_under(&ignore, path));
    return 0;
}
