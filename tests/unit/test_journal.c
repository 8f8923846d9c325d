#include "test.h"

#include <sys/mman.h>

#include "base/fs.h"
#include "channel/message.h"
#include "guestd/journal.h"

static int disk;

static int start(void **state) {
    disk = memfd_create("disk", 0);
    return journals_start(PATH("/proc/self/fd/%d", disk), 4096, &(struct error){0});
}

/* A byte's lowest bit says which stream it was written to; the others follow from its offset. */
static uint8_t byte_at(uint64_t offset, bool is_stderr) {
    return (uint8_t)(offset % 127 << 1 | is_stderr);
}

static void append(struct journal *journal, size_t size) {
    static uint8_t data[100000];
    bool is_stderr = draw_below(2);
    for (size_t i = 0; i < size; i++)
        data[i] = byte_at(journal->end + i, is_stderr);
    journal_append(journal, is_stderr, data, size);
}

static void check_from(struct journal *journal, uint64_t offset, uint64_t size) {
    for (uint64_t end = MIN(offset + size, journal->end); offset < end;) {
        struct journal_run run = journal_read(journal, offset);
        assert_true(run.data && run.size > 0);
        for (size_t i = 0; i < run.size; i++, offset++)
            if (run.data[i] != byte_at(offset, run.is_stderr))
                fail_msg("wrong byte at %ju", (uintmax_t)offset);
    }
}

static void any_offset_reads_back_exactly(void **state) {
    for (int round = 0; round < 30; round++) {
        struct journal journals[2];
        journal_init(&journals[0]);
        journal_init(&journals[1]);
        for (int step = 0; step < 200; step++) {
            struct journal *journal = &journals[draw_below(2)];
            append(journal, 1 + draw_below(draw_below(4) ? 5 : 100000));
            check_from(journal, draw_below(journal->end), 70000);
        }
        for (size_t i = 0; i < COUNT(journals); i++) {
            journal_seal(&journals[i]);
            check_from(&journals[i], 0, UINT32_MAX);
            journal_trim(&journals[i], JOURNAL_BLOCK);
            assert_in_range(journals[i].end - journals[i].start, JOURNAL_BLOCK, 2 * JOURNAL_BLOCK);
            check_from(&journals[i], journals[i].start, UINT32_MAX);
            journal_done(&journals[i]);
        }
    }
}

static void the_largest_journal_gives_way_and_the_disk_stays_bounded(void **state) {
    struct journal small, large[5];
    journal_init(&small);
    append(&small, 100000);
    journal_seal(&small);
    for (size_t i = 0; i < COUNT(large); i++) {
        journal_init(&large[i]);
        while (large[i].end < JOURNAL_KEEP + MIB)
            append(&large[i], 100000);
        if (i == 0)
            assert_in_range(large[0].end - large[0].start, JOURNAL_KEEP, JOURNAL_KEEP + 2 * JOURNAL_BLOCK);
    }
    assert_in_range(lseek(disk, 0, SEEK_END), 0, 4096 + GUEST_JOURNAL_MIB * MIB);
    check_from(&small, 0, UINT32_MAX);
    journal_done(&small);
    for (size_t i = 0; i < COUNT(large); i++) {
        assert_in_range(large[i].end - large[i].start, 50 * MIB, 52 * MIB);
        check_from(&large[i], large[i].start, MIB);
        journal_done(&large[i]);
    }
}

static void a_slot_that_cannot_be_read_is_reported_as_lost(void **state) {
    struct journal journal;
    journal_init(&journal);
    for (int i = 0; i < 4; i++)
        append(&journal, 100000);
    assert_int_equal(ftruncate(disk, 0), 0);
    struct journal_run run = journal_read(&journal, 10);
    assert_null(run.data);
    assert_in_range(run.size, 1, JOURNAL_BLOCK);
    journal_done(&journal);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_offset_reads_back_exactly),
        cmocka_unit_test(the_largest_journal_gives_way_and_the_disk_stays_bounded),
        cmocka_unit_test(a_slot_that_cannot_be_read_is_reported_as_lost),
    };
    return cmocka_run_group_tests(tests, start, NULL);
}
