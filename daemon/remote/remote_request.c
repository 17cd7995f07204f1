#include "remote/remote_request.h"

#include "media/url.h"
#include "proto/mime.h"
#include "proto/util/mem.h"
#include "text/chat/adapt.h"
#include "text/chat/conversation.h"

#include <openssl/evp.h>

/* These options have the same names and values in OpenAI's API, or else in vLLM's. */
static const char *const PASSED[] = {
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "reasoning_effort",
    "chat_template_kwargs",
    "documents",
    "add_generation_prompt",
    "continue_final_message",
    "prompt",
    "suffix",
    "add_special_tokens",
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "seed",
    "stop",
    "stop_token_ids",
    "presence_penalty",
    "frequency_penalty",
    "repetition_penalty",
    "logit_bias",
    "ignore_eos",
    "cache_salt",
};

/* Puts the schema where OpenAI has it, since a server would ignore one that stood anywhere else. */
static struct json_object *encode_format(struct json_object *given, struct json_object *schema)
{
    struct json_object *wrapper = json_get(given, "json_schema");
    if (!schema || (json_get(wrapper, "schema") == schema && strcmp(json_text(given, "type", ""), "json_schema") == 0 &&
                    json_get(wrapper, "name")))
        return json_object_get(given);
    struct json_object *format = json_set_text(NULL, "type", "json_schema");
    struct json_object *inner = json_add_object(format, "json_schema");
    json_set_text(inner, "name", json_text(wrapper, "name", "response"));
    if (json_flag(wrapper, "strict", false))
        json_set_flag(inner, "strict", true);
    json_set(inner, "schema", json_object_get(schema));
    return format;
}

static void add_file(struct buf *prompt, struct str name, struct str text)
{
    if (name.size > 0)
        buf_format(prompt, "# %.*s\n", STR_ARGS(name));
    buf_add(prompt, text);
}

/* OpenAI's API has no field for other files, so they go before the prompt, as for a model with no file-name marker. */
static struct json_object *encode_infill_prompt(const struct infill_input *infill)
{
    AUTO_BUF struct buf prompt = { 0 };
    for (size_t i = 0; i < json_length(infill->context); i++) {
        struct json_object *file = json_item(infill->context, i);
        add_file(&prompt, json_str(json_get(file, "filename")), json_str(json_get(file, "text")));
        if (prompt.size > 0 && prompt.at[prompt.size - 1] != '\n')
            buf_add(&prompt, str_of("\n"));
    }
    add_file(&prompt, infill->filename, infill->prefix);
    return json_from_str(buf_str(&prompt));
}

static struct json_object *encode_body(struct json_object *options, const struct request *request, const char *model)
{
    struct json_object *body = json_object_new_object();
    json_set_text(body, "model", model);
    for (size_t i = 0; i < COUNT(PASSED); i++) {
        struct json_object *value = json_get(options, PASSED[i]);
        if (value && !(json_is_array(value) && json_length(value) == 0))
            json_set(body, PASSED[i], json_object_get(value));
    }
    if (request->chat.messages)
        json_set(body, "messages", adapt_for_remote(request->chat.messages));
    /* A continuation may have been asked for with `prefix`. */
    if (request->chat.continuation && request->chat.continuation != CONTINUE_REASONING)
        json_set_flag(body, "continue_final_message", true);
    if (request->chat.continuation) /* vLLM's default of true conflicts with a continuation */
        json_set_flag(body, "add_generation_prompt", false);
    if (request->constraints.formatted)
        json_set(body, "response_format",
                 encode_format(json_get(options, "response_format"), request->constraints.schema));
    if (request->infill.suffix.at)
        json_set(body, "prompt", encode_infill_prompt(&request->infill));
    json_share(body, "repeat_penalty", options, "repetition_penalty"); /* llama.cpp's name for it */
    if (request->sampling.repetition_window >= 0) /* llama.cpp's field, where -1 is the whole context */
        json_set_integer(body, "repeat_last_n", request->sampling.repetition_window ?: -1);
    if (request->sampling.top_k == 0) /* SGLang refuses 0 for "off" */
        json_set_integer(body, "top_k", -1);
    if (request->max_tokens < INT_MAX)
        json_set_integer(body, "max_tokens", request->max_tokens);
    else if (!request->chat.messages) /* OpenAI's default would be 16 */
        json_set(body, "max_tokens", NULL);
    json_set_flag(body, "stream", true);
    json_set_flag(json_add_object(body, "stream_options"), "include_usage", true);
    return body;
}

int remote_request_encode(struct json_object *options, const struct request *request, const char *model,
                          struct json_object **ret, struct err *err)
{
    if (request->template.at)
        return err_param(err, ERR_UNSUPPORTED, "template",
                         "cannot be sent to a remote server; leave it out, or unset it with `moe configure`");
    if (request->constraints.plain_text)
        return err_param(err, ERR_UNSUPPORTED, "response_format",
                         "cannot be a regex or a choice for a remote server; use a JSON schema");
    *ret = encode_body(options, request, model);
    return 0;
}

static struct json_object *base64_after(const char *prefix, struct str bytes)
{
    size_t start = strlen(prefix);
    AUTO_FREE char *text = xcalloc(start + (bytes.size + 2) / 3 * 4 + 1, 1);
    int size = EVP_EncodeBlock((uint8_t *)stpcpy(text, prefix), (const uint8_t *)bytes.at, (int)bytes.size);
    return json_from_str((struct str){ text, start + (size_t)size });
}

/* Audio is sent as base64 and a format. Images and videos are sent as data URLs. */
static int put_file(struct json_object *value, const struct media_part *part, struct err *err)
{
    AUTO_BUF struct buf file = { 0 };
    if (media_from_data(part->url.at ? part->url : part->data, &file, err) < 0)
        return err_wrap_param(err, "messages[%zu].content[%zu]", part->message, part->index);
    const char *type = mime_of(file.at, file.size);
    bool sound = part->medium == MEDIUM_SOUND;
    AUTO_FREE char *prefix = xformat("data:%s;base64,", type ?: "application/octet-stream");
    json_set(value, sound ? "data" : "url", base64_after(sound ? "" : prefix, buf_str(&file)));
    json_object_object_del(value, sound ? "url" : "data");
    if (sound && !json_get(value, "format"))
        json_set_text(value, "format", type ? strchr(type, '/') + 1 : "wav");
    return 0;
}

static int convert_part(struct json_object *given, const struct media_part *part, struct err *err)
{
    const char *key = medium_part(part->medium);
    if (json_is_string(json_get(given, key)))
        json_set(given, key, json_set(NULL, "url", json_object_get(json_get(given, key))));
    json_object_object_del(json_get(given, key), "filename");
    if (!part->url.at || starts_with_nocase(part->url.at, "data:"))
        return put_file(json_get(given, key), part, err);
    if (part->medium == MEDIUM_SOUND) { /* OpenAI has no part for a link to audio; this is vLLM's and SGLang's */
        json_set_text(given, "type", "audio_url");
        json_set(given, "audio_url", json_object_get(json_get(given, key)));
        json_object_object_del(given, key);
    }
    return 0;
}

int remote_request_convert_media(struct json_object *messages, struct err *err)
{
    struct media_parts parts = conversation_find_media(messages);
    int status = 0;
    for (size_t i = 0; i < parts.count && status == 0; i++) {
        const struct media_part *part = &parts.each[i];
        status =
            convert_part(json_item(json_get(json_item(messages, part->message), "content"), part->index), part, err);
    }
    free(parts.each);
    return status;
}
