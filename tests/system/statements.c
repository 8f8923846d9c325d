/* Runs many different statements on one connection to `database.url`, each twice, and prints their sum. */
#include "base/text.h"
#include "db/db.h"
#include "settings/settings.h"

enum {
    STATEMENTS = 1000
};

static void add_up(struct db *db, void *sum) {
    /* They last as long as the connection is used, as literals would. */
    static char texts[STATEMENTS][48];
    db_batch(db);
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < STATEMENTS; i++) {
            FORMAT(texts[i], "SELECT %d * $1::integer AS product", i);
            db_query_later_list(db, NULL, texts[i], &DB_INT(0), 1);
            AUTO_ROWS PGresult *rows = db_query_list(db, texts[i], &DB_INT(round + 1), 1);
            *(int64_t *)sum += row_int(FIRST_ROW(rows), "product");
        }
    }
}

int main(void) {
    struct error err;
    int64_t sum = 0;
    if (settings_load("", NULL, &err) < 0 || db_transact_now(add_up, &sum, &err) < 0) {
        (void)fprintf(stderr, "%s\n", err.message);
        return EXIT_FAILURE;
    }
    printf("%jd\n", (intmax_t)sum);
    return 0;
}
