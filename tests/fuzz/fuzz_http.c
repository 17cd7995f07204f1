/* Any bytes as a request's body, as its headers and path, and as the flag --http. */
#include "api/anthropic/anthropic.h"
#include "api/http/auth.h"
#include "api/http/body.h"
#include "api/ollama/ollama.h"
#include "api/openai/fields.h"
#include "api/openai/openai.h"
#include "api/responses/responses.h"
#include "proto/util/mem.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_in_each_api(struct json_object *given)
{
    struct chat_body bodies[] = { chat_body_of(given), chat_body_of(given), chat_body_of(given), chat_body_of(given) };
    messages_read_conversation(&bodies[0]);
    responses_read_input(&bodies[1]);
    json_object_put(responses_read_tools(&bodies[1]));
    ollama_read_chat(&bodies[2]);
    ollama_read_generate(&bodies[3]);
    ollama_read_keep_alive(&bodies[3]);
    for (size_t i = 0; i < COUNT(bodies); i++) {
        fields_rename_param(bodies[i].sources, &bodies[i].given.fault);
        chat_body_done(&bodies[i]);
    }
}

static void read_as_custom_input(struct str arguments)
{
    struct custom_input input = { 0 };
    for (size_t size = 0; size <= MIN(arguments.size, 200); size++)
        custom_input_update(&input, (struct str){ arguments.at, size }, size == arguments.size);
    buf_done(&input.text);
}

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
    read_in_each_api(body);
    AUTO_BUF struct buf written = { 0 };
    body_write(&written, body);
    body_write_text(&written, text);
    assert(str_valid_utf8(buf_str(&written)) == written.size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    read_as_body((struct str){ (const char *)data, size });

    AUTO_FREE char *text = xstrndup(size ? (const char *)data : "", size);
    read_as_custom_input((struct str){ text, strlen(text) });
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
