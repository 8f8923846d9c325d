#include "runtime.h"

#include <elf.h>

#include "crypto/crypto.h"
#include "host/host.h"
#include "pool/pool.h"
#include "settings/settings.h"

#define LOADER "/lib64/ld-linux-x86-64.so.2"

static struct {
    struct vmm vmm;
    char fingerprint[33];
    struct path directory;
} runtime;

/* Parallel lists: a host file, and its place in the copy. */
struct manifest {
    struct strings sources, targets;
};

static void manifest_done(struct manifest *manifest) {
    strings_done(&manifest->sources);
    strings_done(&manifest->targets);
}

static void add(struct manifest *manifest, const char *source, const char *folder, const char *name) {
    struct path target = path_of("%s/%s", folder, name ?: strrchr(source, '/') + 1);
    for (size_t i = 0; i < manifest->targets.count; i++)
        if (streq(manifest->targets.items[i], target.text))
            return;
    strings_add(&manifest->sources, "%s", source);
    strings_add(&manifest->targets, "%s", target.text);
}

/* Firecracker's own releases are static. */
static bool names_a_loader(const char *program) {
    AUTO_CLOSE int fd = open(program, O_RDONLY | O_CLOEXEC);
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    if (read_at(fd, &header, sizeof header, 0) < 0 || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        return true;
    for (size_t i = 0; i < header.e_phnum; i++)
        if (read_at(fd, &segment, sizeof segment, header.e_phoff + i * sizeof segment) < 0 ||
            segment.p_type == PT_INTERP)
            return true;
    return false;
}

/* The dynamic loader is the authority on what a program needs. */
static int add_libraries(struct manifest *manifest, const char *program, struct error *err) {
    AUTO_BYTES struct bytes listing = {0};
    if (host_run((const char *[]){LOADER, "--list", program, NULL}, &listing, err) < 0)
        return error_wrap(err, "cannot list the libraries of %s", program);
    for (char *rest = (char *)listing.data, *line; (line = strsep(&rest, "\n"));) {
        char name[256], path[1024];
        if (sscanf(line, " %255s => %1023s", name, path) == 2 && *path == '/' && !strchr(name, '/'))
            add(manifest, path, "lib", name);
    }
    add(manifest, LOADER, "lib", NULL);
    return 0;
}

static int list_files(struct manifest *manifest, struct error *err) {
    const char *program = runtime.vmm.program.text;
    if (names_a_loader(program) && add_libraries(manifest, program, err) < 0)
        return err->code;
    add(manifest, program, "bin", strrchr(runtime_program(), '/') + 1);
    if (!runtime_is_qemu())
        return 0;
    add(manifest, host_installed("lib/berth/" SHIM_NAME).text, "lib", NULL);

    /* Relative to QEMU's own folder. Its emulator is a module in some builds. */
    int prefix = (int)(strrchr(program, '/') - program);
    static const char *const OPTIONAL[][2] = {{"lib/x86_64-linux-gnu/qemu/accel-tcg-x86_64.so", "lib"},
                                              {"share/qemu/qboot.rom", "share"},
                                              {"share/qemu/pvh.bin", "share"},
                                              {"share/qemu/kvmvapic.bin", "share"}};
    for (size_t i = 0; i < COUNT(OPTIONAL); i++) {
        struct path source = path_of("%.*s/../%s", prefix, program, OPTIONAL[i][0]);
        if (access(source.text, R_OK) == 0)
            add(manifest, source.text, OPTIONAL[i][1], NULL);
    }
    return 0;
}

static int take_fingerprint(const struct manifest *manifest, struct error *err) {
    struct sha256 hash = {0};
    for (size_t i = 0; i < manifest->sources.count; i++) {
        struct stat status;
        if (stat(manifest->sources.items[i], &status) < 0)
            return error_errno(err, "cannot read %s", manifest->sources.items[i]);
        AUTO_FREE char *line =
            xasprintf("%s %s %jd %jd", sha256_to_hex(hash).text, manifest->targets.items[i],
                      (intmax_t)status.st_size, (intmax_t)status.st_mtime);
        hash = sha256(line, strlen(line));
    }
    FORMAT(runtime.fingerprint, "%s", sha256_to_hex(hash).text);
    return 0;
}

static int copy_files(const struct manifest *manifest, struct error *err) {
    /* Earlier copies go. A VMM that runs from one has all that it needs mapped. */
    struct path area = pool_path(POOL_RUNTIME, "", ""), draft = pool_path(POOL_RUNTIME, "draft", "");
    if (tree_remove(area.text, err) < 0 || dir_make(area.text, 0700, err) < 0)
        return err->code;
    static const char *const FOLDERS[] = {"", "bin", "lib", "share"};
    for (size_t i = 0; i < COUNT(FOLDERS); i++)
        if (dir_make(PATH("%s/%s", draft.text, FOLDERS[i]), 0755, err) < 0)
            return err->code;
    for (size_t i = 0; i < manifest->sources.count; i++)
        if (file_clone(manifest->sources.items[i], PATH("%s/%s", draft.text, manifest->targets.items[i]),
                       0555, err) < 0)
            return err->code;
    AUTO_CLOSE int fd = open(draft.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (syncfs(fd) < 0 || rename(draft.text, runtime.directory.text) < 0)
        return error_errno(err, "cannot finish %s", runtime.directory.text);
    return 0;
}

int runtime_prepare(bool kvm, struct error *err) {
    AUTO(manifest_done) struct manifest manifest = {0};
    if (vmm_choose(kvm, &runtime.vmm, err) < 0 || list_files(&manifest, err) < 0 ||
        take_fingerprint(&manifest, err) < 0)
        return err->code;
    runtime.directory = pool_path(POOL_RUNTIME, runtime.fingerprint, "");
    return access(runtime.directory.text, F_OK) == 0 ? 0 : copy_files(&manifest, err);
}

const char *runtime_directory(void) {
    return runtime.directory.text;
}

const char *runtime_fingerprint(void) {
    return runtime.fingerprint;
}

const struct vmm *runtime_vmm(void) {
    return &runtime.vmm;
}

bool runtime_is_qemu(void) {
    return streq(runtime.vmm.name, VMM_QEMU);
}

const char *runtime_program(void) {
    return runtime_is_qemu() ? JAIL_RUNTIME "/bin/qemu-system-x86_64" : JAIL_RUNTIME "/bin/firecracker";
}
