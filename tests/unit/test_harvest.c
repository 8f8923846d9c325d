/* This process plays a Firecracker: it maps a file in two regions, frees parts, and writes what it has
 * dirtied. */
#include "test.h"

#include <sys/mman.h>

#include "pool/pool.h"
#include "services/node/harvest.h"
#include "services/node/node.h"
#include "settings/settings.h"

enum {
    PAGES = 1024,
    SPLIT = 768
};
#define SIZE (PAGES * PAGE_BYTES)

struct node node;

static struct error err;
static uint8_t *regions[2];
static bool dirtied[PAGES];

static uint8_t *page_at(size_t page) {
    return page < SPLIT ? regions[0] + page * PAGE_BYTES : regions[1] + (page - SPLIT) * PAGE_BYTES;
}

static int make_image(const char *name) {
    assert_int_equal(dir_make(POOL_PATH(POOL_IMAGES, name, ""), 0700, &err), 0);
    assert_int_equal(file_replace(POOL_PATH(POOL_IMAGES, name, POOL_CHANGED), "", 0, 0600, false, &err), 0);
    return open(POOL_PATH(POOL_IMAGES, name, POOL_MEMORY), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
}

static void run_guest(void) {
    for (int step = 0; step < 60; step++) {
        size_t page = draw_below(PAGES), what = draw_below(10), count = 1 + draw_below(16);
        if (what < 8) {
            memset(page_at(page), what < 2 ? 0 : (int)draw(), PAGE_BYTES);
            dirtied[page] = true;
            continue;
        }
        /* Each region keeps its ends, as a guest's kernel does. */
        count = MIN(count, (page < SPLIT ? SPLIT : PAGES) - 1 - page);
        if (page != 0 && page != SPLIT && count > 0)
            assert_ptr_equal(mmap(page_at(page), count * PAGE_BYTES, PROT_READ | PROT_WRITE,
                                  MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                             page_at(page));
    }
}

/* Without mapping a page that is not in memory, which would hide that it is stale. */
static void peek(size_t page, uint8_t *out) {
    uint8_t resident = 0;
    assert_int_equal(mincore(page_at(page), PAGE_BYTES, &resident), 0);
    if (resident & 1)
        memcpy(out, page_at(page), PAGE_BYTES);
    else
        memset(out, 0, PAGE_BYTES);
}

static void save(int diff, bool whole, bool lost) {
    uint8_t data[PAGE_BYTES];
    assert_int_equal(ftruncate(diff, SIZE), 0);
    for (size_t page = 0; page < PAGES; page++) {
        if ((!TAKE_AS(dirtied[page], false) && !whole) || lost)
            continue;
        peek(page, data);
        assert_int_equal(write_at(diff, data, PAGE_BYTES, page * PAGE_BYTES), 0);
    }
}

static void check_snapshot(int memory, const uint8_t *base, const struct pages *changed) {
    uint8_t wanted[PAGE_BYTES], got[PAGE_BYTES];
    for (size_t page = 0; page < PAGES; page++) {
        peek(page, wanted);
        assert_int_equal(read_at(memory, got, PAGE_BYTES, page * PAGE_BYTES), 0);
        assert_true(memcmp(got, wanted, PAGE_BYTES) == 0);
        assert_true(pages_has(changed, page) || memcmp(got, base + page * PAGE_BYTES, PAGE_BYTES) == 0);
    }
    assert_true(pages_total(changed) < PAGES);
}

static void each_snapshot_equals_the_guest_s_memory(void **unused) {
    char pool[] = "/var/tmp/berth-test-XXXXXX";
    assert_int_equal(settings_load("", NULL, &err) ?: settings_set("node.pool_dir", mkdtemp(pool), &err), 0);
    assert_int_equal(dir_make(POOL_PATH(POOL_IMAGES, "", ""), 0700, &err) ?: dir_make(POOL_PATH(POOL_VMS, "", ""), 0700, &err) ?: dir_make(POOL_PATH(POOL_VMS, "vm", ""), 0700, &err), 0);
    AUTO_FREE uint8_t *base = xcalloc(SIZE, 1);
    draw_bytes(base, SIZE / 2);
    AUTO_CLOSE int mapped = make_image("base");
    AUTO_CLOSE int diff = open(POOL_PATH(POOL_VMS, "vm", POOL_DIFF), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    assert_int_equal(write_all(mapped, base, SIZE), 0);
    regions[0] = mmap(NULL, SPLIT * PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE, mapped, 0);
    regions[1] = mmap(NULL, SIZE - SPLIT * PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE, mapped,
                      SPLIT * PAGE_BYTES);
    node.has_exact_holes = true;

    bool failed = false;
    for (int round = 0; round < 16; round++) {
        struct harvest harvest = {&diff_harvester, id_from("vm"), id_from("base"),
                                  id_new("snap_"), .mapped = -1,  .memory = -1};
        harvest.dirty.files =
            (struct sock_fds){{open("/proc/self/maps", O_RDONLY), open("/proc/self/pagemap", O_RDONLY),
                               open("/proc/self/mem", O_RDONLY)},
                              3};
        AUTO_CLOSE int memory = make_image(harvest.name.text);
        assert_int_equal(harvest_prepare(&harvest, SIZE, true, &err), 0);
        assert_int_equal(harvest.whole, failed);
        run_guest();
        failed = draw_below(4) == 0;
        save(diff, harvest.whole, failed);
        if (!failed) {
            assert_int_equal(diff_harvester.collect(&harvest, &err) ?: harvest_finish(&harvest, &err), 0);
            check_snapshot(memory, base, &harvest.changed);
        }
        harvest_done(&harvest);
    }
    assert_int_equal(tree_remove(pool, &err), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_snapshot_equals_the_guest_s_memory)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
