/* Sets of pages against a plain array, and the search for a mapping's dirty pages. */
#include "test.h"

#include <seccomp.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/fs.h"
#include "services/node/dirty.h"

enum {
    MOST = 300,
    MAPPED = 20000
};

static void fill(struct pages *pages, bool *model) {
    for (size_t runs = draw_below(8); runs > 0; runs--) {
        size_t first = draw_below(MOST + 20), count = draw_below(150);
        pages_add(pages, first, count);
        for (size_t i = first; i < MIN(first + count, pages->count); i++)
            model[i] = true;
    }
}

static void sets_agree_with_an_array(void **unused) {
    for (int round = 0; round < 20000; round++) {
        size_t count = draw_below(MOST), limit = 1 + draw_below(100), total = 0;
        AUTO_PAGES struct pages first = pages_new(count * PAGE_BYTES);
        AUTO_PAGES struct pages second = pages_new(count * PAGE_BYTES);
        bool a[MOST] = {0}, b[MOST] = {0}, visited[MOST] = {0};
        fill(&first, a);
        fill(&second, b);
        size_t which = draw_below(3);
        (which == 0 ? pages_unite : which == 1 ? pages_intersect : pages_subtract)(&first, &second);
        RUN_FOREACH (run, &first, limit) {
            assert_in_range(run.count, 1, limit);
            assert_true(run.count == limit || !pages_has(&first, run.first + run.count));
            memset(visited + run.first, true, run.count);
        }
        for (size_t i = 0; i < MOST; i++) {
            bool expected = which == 0 ? a[i] || b[i] : which == 1 ? a[i] && b[i] : a[i] && !b[i];
            assert_true(pages_has(&first, i) == expected && visited[i] == expected);
            total += expected;
        }
        assert_int_equal(pages_total(&first), total);
    }
}

/* Pages are written, read, or written and given back. Only the first kind is dirty. */
static bool finds_what_was_written(void) {
    char folder[] = "/var/tmp/berth-test-XXXXXX";
    struct path path = path_of("%s/memory", mkdtemp(folder));
    AUTO_CLOSE int fd = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    struct error err;
    if (tree_remove(folder, &err) < 0 || ftruncate(fd, MAPPED * PAGE_BYTES) < 0)
        return false;
    volatile uint8_t *memory = mmap(NULL, MAPPED * PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0);
    AUTO_PAGES struct pages written = pages_new(MAPPED * PAGE_BYTES);
    AUTO_PAGES struct pages found = pages_new(MAPPED * PAGE_BYTES);
    for (size_t page = 0; page < MAPPED; page++) {
        size_t what = page % 2 ? 0 : 1 + draw_below(20);
        if (what == 1)
            (void)memory[page * PAGE_BYTES];
        else if (what > 1)
            memory[page * PAGE_BYTES] = 7;
        if (what == 2)
            (void)madvise((void *)(memory + page * PAGE_BYTES), PAGE_BYTES, MADV_DONTNEED);
        pages_add(&written, page, what > 2);
    }
    struct dirty dirty = {{{open("/proc/self/maps", O_RDONLY), open("/proc/self/pagemap", O_RDONLY),
                            open("/proc/self/mem", O_RDONLY)},
                           3}};
    uint8_t page[PAGE_BYTES];
    return dirty_locate(&dirty, &err) == 0 && dirty_find(&dirty, &found, &err) == 0 &&
           memcmp(found.words, written.words, MAPPED / 8) == 0 &&
           dirty_read(&dirty, pages_next(&found, (struct run){0}, 1), page, &err) == 0 && page[0] == 7;
}

/* Also as on a kernel before 6.7, whose pagemap takes no ioctl. */
static void dirty_pages_are_found_with_and_without_the_ioctl(void **unused) {
    for (int old_kernel = 0; old_kernel < 2; old_kernel++) {
        pid_t pid = fork();
        if (pid == 0) {
            scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
            bool ready =
                !old_kernel || (seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOTTY), SCMP_SYS(ioctl), 0) == 0 &&
                                seccomp_load(filter) == 0);
            _exit(!(ready && finds_what_was_written()));
        }
        int status = -1;
        assert_int_equal(waitpid(pid, &status, 0), pid);
        assert_int_equal(status, 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sets_agree_with_an_array),
        cmocka_unit_test(dirty_pages_are_found_with_and_without_the_ioctl),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
