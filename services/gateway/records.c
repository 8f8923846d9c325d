#include "records.h"

#include "model/wire_error.h"
#include "resolver.h"

struct query {
    enum dns_type type;
    records_fn *fn;
    void *ctx;
};

void records_done(struct records *records) {
    while (records->count)
        bytes_done(&records->items[--records->count].data);
    free(TAKE(records->items));
}

static struct record *add_record(struct records *records) {
    records->items = xrealloc(records->items, records->count + 1, sizeof *records->items);
    records->items[records->count] = (struct record){0};
    return &records->items[records->count++];
}

/* A length byte and the text, which is how both a label and a TXT record's string are written. */
static void append_counted(struct bytes *data, const void *text, size_t size) {
    data->data = xrealloc(data->data, data->size + 1 + size, 1);
    data->data[data->size] = (uint8_t)size;
    memcpy(data->data + data->size + 1, text, size);
    data->size += 1 + size;
}

/* One record more than the limit is read, to tell that there are too many. */
static int read_srv(const uint8_t *answer, int size, struct records *records) {
    struct ares_srv_reply *list = NULL;
    int status = ares_parse_srv_reply(answer, size, &list);
    for (const struct ares_srv_reply *at = list; at && records->count <= DNS_RECORDS_MAX; at = at->next) {
        struct host target = {0};
        if (*at->host && (!host_parse(at->host, strlen(at->host), &target) || target.is_address))
            continue;
        const uint16_t numbers[] = {htons(at->priority), htons(at->weight), htons(at->port)};
        struct record *record = add_record(records);
        *record = (struct record){{xmemdup(numbers, sizeof numbers), sizeof numbers}, target};
        for (char *rest = *target.text ? target.text : NULL, *label; (label = strsep(&rest, "."));)
            append_counted(&record->data, label, strlen(label));
        append_counted(&record->data, "", 0);
    }
    ares_free_data(list);
    return status;
}

static int read_txt(const uint8_t *answer, int size, struct records *records) {
    struct ares_txt_ext *list = NULL;
    struct record *record = NULL;
    int status = ares_parse_txt_reply_ext(answer, size, &list);
    for (const struct ares_txt_ext *at = list; at && records->count <= DNS_RECORDS_MAX; at = at->next) {
        if (at->record_start || !record)
            record = add_record(records);
        append_counted(&record->data, at->txt, at->length);
    }
    ares_free_data(list);
    return status;
}

static bool fits(struct records records) {
    size_t size = 0;
    for (size_t i = 0; i < records.count; i++)
        size += records.items[i].data.size;
    return records.count <= DNS_RECORDS_MAX && size <= DNS_RECORDS_SIZE_MAX;
}

static void on_answer(void *arg, int status, const uint8_t *answer, int size) {
    AUTO_FREE struct query *query = arg;
    struct records records = {0};
    struct error err = {0};
    if (status == ARES_SUCCESS)
        status = (query->type == DNS_TYPE_SRV ? read_srv : read_txt)(answer, size, &records);
    if (status == ARES_ENOTFOUND)
        error_set(&err, ERR_NOT_FOUND, "the name does not exist");
    else if (status != ARES_SUCCESS && status != ARES_ENODATA)
        error_set(&err, ERR_SERVICE_UNAVAILABLE, "the name server failed: %s", ares_strerror(status));
    else if (!fits(records))
        error_set(&err, ERR_SERVICE_UNAVAILABLE, "the name has more than %d records, or %d bytes of them",
                  DNS_RECORDS_MAX, DNS_RECORDS_SIZE_MAX);
    if (err.code < 0)
        records_done(&records);
    query->fn(query->ctx, records, err.code < 0 ? &err : NULL);
}

void records_fetch(const struct host *name, enum dns_type type, records_fn *fn, void *ctx) {
    resolver_query(name->text, type, on_answer,
                   xmemdup(&(struct query){type, fn, ctx}, sizeof(struct query)));
}
