#include "model/platform.h"

#include "base/text.h"

#define VERSION " version="
#define LINUX " linux="
#define FEATURES " features="

struct parts {
    size_t fixed;
    uint64_t vmm, kernel;
    uint8_t features[PLATFORM_FEATURE_BYTES];
};

struct platform_text platform_describe(const struct platform *platform) {
    struct platform_text out;
    char features[2 * PLATFORM_FEATURE_BYTES + 1];
    hex_encode(platform->features, PLATFORM_FEATURE_BYTES, features);
    FORMAT(out.text, "%s/%u format=%u kvm=%d cpu=%x" VERSION "%u.%u" LINUX "%u.%u" FEATURES "%s",
           platform->vmm, platform->layout, platform->format, platform->kvm, platform->cpu, platform->major,
           platform->minor, platform->linux_major, platform->linux_minor, features);
    return out;
}

/* As one number that orders them. */
static uint64_t take_version(char **at, const char *label) {
    uint64_t major = strtoul(skip_prefix(*at, label) ?: "", at, 10);
    return major << 32 | (uint32_t)strtoul(*at + (**at == '.'), at, 10);
}

static bool parse(const char *text, struct parts *out) {
    char *at = strstr(text, VERSION);
    if (!at)
        return false;
    out->fixed = at - text;
    out->vmm = take_version(&at, VERSION);
    out->kernel = take_version(&at, LINUX);
    const char *features = skip_prefix(at, FEATURES);
    return features && hex_decode(features, out->features, sizeof out->features) == sizeof out->features;
}

bool platform_can_load(const char *node, const char *snapshot) {
    struct parts has, needs;
    if (!parse(node, &has) || !parse(snapshot, &needs) || has.fixed != needs.fixed ||
        strncmp(node, snapshot, has.fixed) != 0)
        return false;
    for (size_t i = 0; i < PLATFORM_FEATURE_BYTES; i++)
        if (needs.features[i] & ~has.features[i])
            return false;
    return has.vmm >= needs.vmm && has.kernel >= needs.kernel;
}

bool platform_has_vmm(const char *platform, const char *vmm) {
    const char *rest = skip_prefix(platform, vmm);
    return rest && *rest == '/';
}
