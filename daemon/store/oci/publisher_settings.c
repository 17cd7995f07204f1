/* publisher_settings.c: turns the small layers that come with a model into settings for its name. */
#include "store/oci/oci.h"
#include "store/oci/ollama_params.h"

enum { MAX_TEXT = 1 << 20, MAX_JSON = 4 << 20 };

static int add_text(const struct oci *oci, const struct hub *hub, struct oci_blob blob, struct json_object *settings,
                    const char *setting, struct err *err)
{
    AUTO_BUF struct buf text = { 0 };
    if (!blob.size)
        return 0;
    if (oci_get_blob(oci, hub, blob, MAX_TEXT, &text, err) < 0)
        return err_wrap(err, "the %s layer", setting);
    if (!str_is_utf8(buf_str(&text)))
        return err_set(err, ERR_BAD_CHECKPOINT, "the %s layer is not UTF-8", setting);
    json_set(settings, setting, json_from_str(buf_str(&text)));
    return 0;
}

/* Gives NULL if the manifest has no such blob. */
static int get_json(const struct oci *oci, const struct hub *hub, struct oci_blob blob, const char *what,
                    struct json_object **ret, struct err *err)
{
    AUTO_BUF struct buf text = { 0 };
    if (blob.size &&
        (oci_get_blob(oci, hub, blob, MAX_JSON, &text, err) < 0 || json_parse(buf_str(&text), ret, err) < 0))
        return err_wrap(err, "%s", what);
    return 0;
}

static void announce_unused(const struct oci_manifest *manifest, const struct buf *params, struct progress *progress)
{
    if (params->size)
        progress_notice(progress, "These of Ollama's parameters have no setting in moed: %s", params->at);
    if (manifest->has_messages)
        progress_notice(progress, "Ollama's example messages are left out");
    if (manifest->has_projector)
        progress_notice(progress, "Its projector is left out, so the model takes only text");
}

int oci_publisher_settings(const struct oci *oci, const struct hub *hub, struct json_object **ret, struct err *err)
{
    const struct oci_manifest *manifest = &oci->manifest;
    AUTO(json_object) *settings = json_object_new_object();
    AUTO(json_object) *config = NULL;
    AUTO(json_object) *params = NULL;
    AUTO_BUF struct buf unused = { 0 };
    if (get_json(oci, hub, manifest->docker_config, "the manifest's config", &config, err) < 0 ||
        get_json(oci, hub, manifest->ollama_params, "the params layer", &params, err) < 0 ||
        add_text(oci, hub, manifest->ollama_system, settings, "system", err) < 0 ||
        add_text(oci, hub, manifest->jinja_template, settings, "template", err) < 0)
        return -1;
    if (json_integer(json_get(config, "config"), "context_size", 0) > 0)
        json_share(settings, "context_size", json_get(config, "config"), "context_size");
    ollama_params_translate(params, settings, &unused);
    announce_unused(manifest, &unused, hub->progress);
    *ret = TAKE(settings);
    return 0;
}

void oci_fit_settings(const struct oci *oci, struct json_object *summary, struct json_object *settings,
                      struct progress *progress)
{
    /* Ollama, too, cuts a context to the model's own. */
    if (json_integer(settings, "context_size", 0) >= json_integer(summary, "context_length", INT64_MAX))
        json_object_object_del(settings, "context_size");
    if (oci->manifest.has_go_template)
        progress_notice(progress, "Ollama's Go template cannot be used, %s",
                        json_has_text(json_get(summary, "capabilities"), "chat")
                            ? "so chats follow the template in the GGUF"
                            : "and the GGUF has none of its own. To chat, set one with `moe configure --template`");
}
