/* An object store in an S3 bucket, which is addressed by path. */
#include "base/loop.h"
#include "base/text.h"
#include "http/url.h"
#include "s3_request.h"
#include "store.h"

#define AUTO_REQUEST AUTO(s3_request_done) struct s3_request

struct upload {
    char *key;
    /* Escaped for a query. */
    char *id;
    char *etags[PARTS_MAX];
};

static int get(const char *key, size_t limit, struct bytes *out, struct error *err) {
    AUTO_REQUEST request = {"GET", key, .limit = limit};
    if (s3_perform(&request, err) < 0)
        return err->code;
    *out = TAKE_AS(request.answer, (struct bytes){0});
    return 0;
}

static int get_range(const char *key, uint64_t offset, size_t size, void *out, struct error *err) {
    struct s3_request request = {"GET", key, .range = {offset, size}, .limit = size, .answer.data = out};
    if (s3_perform(&request, err) < 0)
        return err->code;
    return request.answer.size == size ? 0
                                       : error_set(err, -EBADMSG, "the stored object %s is cut short", key);
}

static int status_of(const char *key, struct object_status *out, struct error *err) {
    AUTO_REQUEST request = {"HEAD", key};
    if (s3_perform(&request, err) < 0)
        return err->code;
    out->size = request.content_length;
    FORMAT(out->version, "%s", request.etag);
    return 0;
}

static int put(const char *key, const void *data, size_t size, struct error *err) {
    AUTO_REQUEST request = {"PUT", key, .body = data ?: "", .body_size = size};
    return s3_perform(&request, err);
}

static int delete_if_there(const char *key, const char *query, struct error *err) {
    AUTO_REQUEST request = {"DELETE", key, query};
    int r = s3_perform(&request, err);
    return r == -ENOENT ? 0 : r;
}

/* By the whole key, since MinIO lists uploads by nothing less. No key of Berth's begins with another. */
static int abandon_uploads(const char *key, struct error *err) {
    AUTO_FREE char *prefix = url_encode(s3_full_key(key).text);
    AUTO_FREE char *query = xasprintf("prefix=%s&uploads=", prefix);
    AUTO_REQUEST list = {"GET", NULL, query};
    if (s3_perform(&list, err) < 0)
        return err->code;
    for (const char *at = (const char *)list.answer.data;;) {
        AUTO_FREE char *id = xml_next(&at, "UploadId");
        AUTO_FREE char *escaped = url_encode(id ?: "");
        if (!id || delete_if_there(key, PATH("uploadId=%s", escaped), err) < 0)
            return id ? err->code : 0;
    }
}

static int remove_object(const char *key, struct error *err) {
    return abandon_uploads(key, err) ?: delete_if_there(key, NULL, err);
}

static int begin(const char *key, void **out, struct error *err) {
    AUTO_REQUEST request = {"POST", key, "uploads=", .body = ""};
    if (s3_perform(&request, err) < 0)
        return err->code;
    AUTO_FREE char *id = xml_next(&(const char *){(const char *)request.answer.data}, "UploadId");
    if (!id || strlen(id) > KIB)
        return error_set(err, -EPROTO, "the object store began an upload without a usable id");
    struct upload *upload = *out = NEW(struct upload);
    upload->key = xstrdup(key);
    upload->id = url_encode(id);
    return 0;
}

static int put_part(void *arg, const struct part *part, struct error *err) {
    struct upload *upload = arg;
    AUTO_FREE char *query = xasprintf("partNumber=%u&uploadId=%s", part->number, upload->id);
    AUTO_REQUEST request = {"PUT", upload->key, query, part->data, part->size};
    if (s3_perform(&request, err) < 0)
        return err->code;
    if (!*request.etag || strpbrk(request.etag, "<>&"))
        return error_set(err, -EPROTO, "the object store took a part without a usable ETag");
    upload->etags[part->number - 1] = xstrdup(request.etag);
    return 0;
}

static int complete(void *arg, unsigned part_count, struct error *err) {
    struct upload *upload = arg;
    AUTO_BUFFER struct evbuffer *list = checked(evbuffer_new());
    (void)evbuffer_add_printf(list, "<CompleteMultipartUpload>");
    for (unsigned i = 0; i < part_count; i++)
        (void)evbuffer_add_printf(list, "<Part><PartNumber>%u</PartNumber><ETag>%s</ETag></Part>", i + 1,
                                  upload->etags[i]);
    (void)evbuffer_add_printf(list, "</CompleteMultipartUpload>");
    AUTO_FREE char *query = xasprintf("uploadId=%s", upload->id);
    AUTO_REQUEST request = {"POST", upload->key, query, evbuffer_pullup(list, -1), evbuffer_get_length(list)};
    int r = s3_perform(&request, err);
    /* An earlier try may have succeeded unheard. The caller reads the object back to find out. */
    if (r < 0 && r != -ENOENT)
        return r;
    /* Those of a process that was killed, and of a `begin` whose answer was lost. */
    (void)abandon_uploads(upload->key, err);
    return 0;
}

/* An upload that is left unfinished goes when its key is removed, or written again. */
static void end(void *arg) {
    AUTO_FREE struct upload *upload = arg;
    for (size_t i = 0; i < PARTS_MAX; i++)
        free(upload->etags[i]);
    free(upload->id);
    free(upload->key);
}

const struct store s3_store = {get, get_range, status_of, put, remove_object, begin, put_part, complete, end};
