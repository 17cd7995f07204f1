#include "store/hub/config.h"

#include "base/file.h"
#include "proto/util/mem.h"

#include <ctype.h>
#include <strings.h>
#include <sys/stat.h>

enum { MAX_VALUE = 16 << 10 };

#define NO_TOKEN_FILE "no token file" /* among the variables, though no environment can set it */

static int check_env(const char *const *names, size_t count, struct json_object *env, struct err *err)
{
    json_object_object_foreach (env, variable, value) {
        struct str text = json_str(value);
        if (!str_is_any(str_of(variable), names, count))
            return err_set(err, ERR_INVALID_REQUEST, "env: \"%.100s\" is not a variable that this method reads",
                           variable);
        if ((value && !json_is_string(value)) || strlen(text.at) != text.size || text.size > MAX_VALUE)
            return err_set(err, ERR_INVALID_REQUEST, "env: %s must be text of at most %d bytes", variable, MAX_VALUE);
    }
    return 0;
}

int hub_config_variables(const char *const *names, size_t count, bool given, struct json_object *env,
                         struct json_object **ret, struct err *err)
{
    if (env && check_env(names, count, env, err) < 0)
        return -1;
    *ret = json_object_new_object();
    for (size_t i = 0; i < count; i++) {
        const char *value = given ? json_text(env, names[i], NULL) : getenv(names[i]);
        if (value && *value)
            json_set_text(*ret, names[i], value);
    }
    return 0;
}

void hub_config_forbid_token_file(struct json_object *variables)
{
    json_set_flag(variables, NO_TOKEN_FILE, true);
}

/* A copy of the first of these variables that is set, or NULL. */
#define FIRST_OF(variables, ...) first_of(variables, (const char *[]){ __VA_ARGS__, NULL })
static char *first_of(struct json_object *variables, const char **names)
{
    for (; *names; names++)
        if (json_get(variables, *names))
            return xstrdup(json_text(variables, *names, ""));
    return NULL;
}

static bool is_on(struct json_object *variables, const char *variable)
{
    const char *value = json_text(variables, variable, "");
    return strcmp(value, "1") == 0 || strcasecmp(value, "on") == 0 || strcasecmp(value, "yes") == 0 ||
           strcasecmp(value, "true") == 0;
}

char *hub_config_path(struct json_object *variables, const char *variable, const char *folder, const char *leaf)
{
    const char *value = json_text(variables, variable, NULL), *home = json_text(variables, "HOME", NULL);
    if (!value)
        return folder ? xformat("%s/%s", folder, leaf) : NULL;
    return home && starts_with(value, "~/") ? xformat("%s%s", home, value + 1) : xstrdup(value);
}

/* A blank text sets none. */
static int set_token(struct hub_config *config, struct str text, const char *source, struct err *err)
{
    text = str_without_bom(text);
    for (; text.size && isspace((unsigned char)text.at[0]); text.size--)
        text.at++;
    while (text.size && isspace((unsigned char)text.at[text.size - 1]))
        text.size--;
    for (size_t i = 0; i < text.size; i++)
        if (text.at[i] <= ' ' || text.at[i] > '~')
            return err_set(err, ERR_UNAUTHORIZED, "the token in %s has characters that no token has", source);
    if (text.size) {
        config->token = xstrndup(text.at, text.size);
        config->token_source = xstrdup(source);
    }
    return 0;
}

static int read_token(struct json_object *variables, const char *hf_home, struct hub_config *config, struct err *err)
{
    static const char *const names[] = { "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN" };
    for (size_t i = 0; i < COUNT(names) && !config->token; i++)
        if (set_token(config, json_str(json_get(variables, names[i])), names[i], err) < 0)
            return -1;
    AUTO_FREE char *path = hub_config_path(variables, "HF_TOKEN_PATH", hf_home, "token");
    AUTO_BUF struct buf text = { 0 };
    struct stat status;
    if (config->token || !path || json_get(variables, NO_TOKEN_FILE) || stat(path, &status) < 0)
        return 0;
    if (file_read(path, MAX_VALUE, &text, err) == 0)
        return set_token(config, buf_str(&text), path, err);
    return err_set(err, ERR_UNAUTHORIZED, "the token file %s: %s", path, err->msg);
}

struct hub_config hub_config_route(struct json_object *variables)
{
    return (struct hub_config){
        .http_proxy = FIRST_OF(variables, "http_proxy", "all_proxy", "ALL_PROXY"),
        .https_proxy = FIRST_OF(variables, "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"),
        .no_proxy = FIRST_OF(variables, "no_proxy", "NO_PROXY"),
        .certificates = FIRST_OF(variables, "CURL_CA_BUNDLE", "SSL_CERT_FILE"),
    };
}

static char *find_hf_home(struct json_object *variables)
{
    AUTO_FREE char *caches = hub_config_path(variables, "XDG_CACHE_HOME", json_text(variables, "HOME", NULL), ".cache");
    return hub_config_path(variables, "HF_HOME", caches, "huggingface");
}

char *hub_config_cache(struct json_object *variables)
{
    AUTO_FREE char *hf_home = find_hf_home(variables);
    const char *cache = json_get(variables, "HF_HUB_CACHE") ? "HF_HUB_CACHE" : "HUGGINGFACE_HUB_CACHE";
    return hub_config_path(variables, cache, hf_home, "hub");
}

int hub_config_read(struct json_object *variables, struct hub_config *ret, struct err *err)
{
    AUTO_FREE char *hf_home = find_hf_home(variables);
    *ret = hub_config_route(variables);
    ret->endpoint = xstrdup(json_text(variables, "HF_ENDPOINT", "https://huggingface.co"));
    ret->cache = hub_config_cache(variables);
    ret->offline = is_on(variables, "HF_HUB_OFFLINE");
    while (ends_with(ret->endpoint, "/"))
        *strrchr(ret->endpoint, '/') = 0;
    if (ret->offline || is_on(variables, "HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return 0;
    return read_token(variables, hf_home, ret, err);
}

void hub_config_done(struct hub_config *config)
{
    char *owned[] = { config->endpoint,   config->token,       config->token_source, config->cache,
                      config->http_proxy, config->https_proxy, config->no_proxy,     config->certificates };
    for (size_t i = 0; i < COUNT(owned); i++)
        free(owned[i]);
}
