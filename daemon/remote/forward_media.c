#include "remote/forward_media.h"

#include "media/url.h"
#include "proto/mime.h"
#include "proto/util/mem.h"
#include "text/chat/conversation.h"

#include <openssl/evp.h>
#include <strings.h>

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
    if (!part->url.at || strncasecmp(part->url.at, "data:", strlen("data:")) == 0)
        return put_file(json_get(given, key), part, err);
    if (part->medium == MEDIUM_SOUND) { /* OpenAI has no part for a link to audio; this is vLLM's and SGLang's */
        json_set_text(given, "type", "audio_url");
        json_set(given, "audio_url", json_object_get(json_get(given, key)));
        json_object_object_del(given, key);
    }
    return 0;
}

int forward_media_convert(struct json_object *messages, struct err *err)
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
