/* Any bytes as a request's body, as its headers and path, and as the flag --http. */
#include "api/http/auth.h"
#include "api/http/body.h"
#include "api/openai/fields.h"
#include "api/openai/openai.h"
#include "proto/util/mem.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_as_body(struct str text)
{
    AUTO(json_object) *body = NULL;
    size_t cost;
    struct err err;
    unsigned status;
    if (body_read(text, &body, &cost, &err) < 0)
        body = OPENAI_API.encode_failure(&err, NULL, &status);
    for (int route = FIELDS_CHAT; route <= FIELDS_INFILL; route *= 2) {
        struct options fields = { body };
        AUTO(json_object) *options = json_object_new_object();
        AUTO(json_object) *sources = fields_translate(&fields, route, options);
        fields_rename_param(sources, &fields.fault);
    }
    AUTO_BUF struct buf written = { 0 };
    body_write(&written, body);
    body_write_text(&written, text);
    assert(str_valid_utf8(buf_str(&written)) == written.size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    read_as_body((struct str){ (const char *)data, size });

    AUTO_FREE char *text = xstrndup(size ? (const char *)data : "", size);
    struct http_config config = { .hosts = "desk, *.lan", .origins = "http://localhost:*", .key = "0f3c9a7d51e8" };
    auth_check_source(&config, &(struct auth_headers){ .host = text, .fetch_site = text, .content_type = text });
    auth_check_source(&config, &(struct auth_headers){ .origin = text });
    assert(auth_check_key(&config, &(struct auth_headers){ .authorization = text }).status || strstr(text, config.key));
    assert(auth_check_key(&config, &(struct auth_headers){ .key = text }).status || strstr(text, config.key));

    const char *rest;
    routes_find(text, &rest);
    struct err err;
    if (address_parse(text, &config.address, &err) == 0)
        free(address_url(&config.address));
    return 0;
}
