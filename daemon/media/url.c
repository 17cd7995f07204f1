#include "media/url.h"

#include "media/address.h"
#include "media/bytes.h"
#include "media/web.h"
#include "proto/util/mem.h"

#include <curl/curl.h>
#include <strings.h>

enum { MAX_URL_BYTES = 16 << 10, FETCH_SECONDS = 120 };

static bool begins(struct str text, const char *prefix)
{
    return text.size >= strlen(prefix) && strncasecmp(text.at, prefix, strlen(prefix)) == 0;
}

static int add_unescaped(struct str text, bool base64, struct buf *file, struct err *err)
{
    if (!base64)
        return bytes_add(file, text, MEDIA_MAX_BYTES, err);
    if (!bytes_is_base64(text))
        return err_set(err, ERR_INVALID_REQUEST, "what follows the data URL's comma is not base64; encode it again");
    return bytes_add_base64(file, text, MEDIA_MAX_BYTES, err);
}

/* data:[TYPE][;base64],BYTES. The type is ignored, since clients often get it wrong. */
static int add_data_url(struct str url, struct buf *file, struct err *err)
{
    static const char MARK[] = ";base64";
    const char *comma = memchr(url.at, ',', url.size);
    if (!comma)
        return err_set(err, ERR_INVALID_REQUEST, "the data URL has no comma; write it as data:TYPE;base64,BYTES");
    size_t head = comma - url.at;
    bool base64 = head >= strlen(MARK) && strncasecmp(comma - strlen(MARK), MARK, strlen(MARK)) == 0;
    struct str text = { comma + 1, url.size - head - 1 };
    if (!memchr(text.at, '%', text.size))
        return add_unescaped(text, base64, file, err);

    if (text.size > (size_t)MEDIA_MAX_BYTES * 4)
        return bytes_refuse_size(MEDIA_MAX_BYTES, err);
    int size = 0;
    char *plain = curl_easy_unescape(NULL, text.at, (int)text.size, &size);
    int status = plain ? add_unescaped((struct str){ plain, size }, base64, file, err)
                       : err_set(err, ERR_OUT_OF_MEMORY, "no memory to decode the data URL; send a smaller file");
    curl_free(plain);
    return status;
}

static int add_from_web(struct str url, enum url_policy url_policy, const atomic_bool *cancelled, struct buf *file,
                        struct err *err)
{
    if (!begins(url, "http://") && !begins(url, "https://"))
        return err_set(err, ERR_INVALID_REQUEST,
                       "the URL must start with data:, http:// or https://; the daemon reads no local file for a "
                       "client, so the client must send the bytes, as data:TYPE;base64,BYTES");
    if (url_policy == URLS_NONE)
        return err_set(
            err, ERR_INVALID_REQUEST,
            "no URL is fetched, since moed.conf has `media-urls = none`; send the file itself, as a data URL");
    if (url.size > MAX_URL_BYTES || memchr(url.at, 0, url.size))
        return err_set(err, ERR_INVALID_REQUEST, "the URL is over %d bytes long or holds a NUL; check it",
                       MAX_URL_BYTES);
    AUTO_FREE char *text = xstrndup(url.at, url.size);
    const struct web_rules rules = { url_policy == URLS_ANY ? NULL : address_is_public, MEDIA_MAX_BYTES,
                                     FETCH_SECONDS * 1000L };
    return web_get(text, &rules, cancelled, file, err);
}

/* Leaves nothing in the buffer after a failure. */
static int conclude(int status, struct buf *file, struct err *err)
{
    if (status == 0 && file->size > 0)
        return 0;
    buf_done(file);
    return status < 0 ? -1 : err_set(err, ERR_INVALID_REQUEST, "the file is empty; check what was sent");
}

int media_from_url(struct str url, enum url_policy url_policy, const atomic_bool *cancelled, struct buf *ret,
                   struct err *err)
{
    int status =
        begins(url, "data:") ? add_data_url(url, ret, err) : add_from_web(url, url_policy, cancelled, ret, err);
    return conclude(status, ret, err);
}

int media_from_data(struct str data, struct buf *ret, struct err *err)
{
    int status = begins(data, "data:")   ? add_data_url(data, ret, err)
                 : bytes_is_base64(data) ? bytes_add_base64(ret, data, MEDIA_MAX_BYTES, err)
                                         : bytes_add(ret, data, MEDIA_MAX_BYTES, err);
    return conclude(status, ret, err);
}
