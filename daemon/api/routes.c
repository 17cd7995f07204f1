/* Every HTTP route. An API is a folder beside openai/, with a `struct http_api` and its rows in this table. */
#include "api/anthropic/anthropic.h"
#include "api/ollama/ollama.h"
#include "api/openai/openai.h"
#include "api/responses/responses.h"

static int serve_health(struct exchange *exchange, UNUSED const struct route_request *request, UNUSED struct err *err)
{
    exchange_reply_json(exchange, 200, json_set_text(NULL, "status", "ok"));
    return 0;
}

static const struct route ROUTES[] = {
    { "POST", "/v1/chat/completions", completions_chat },
    { "POST", "/v1/completions", completions_text },
    { "GET", "/v1/models", models_list },
    { "GET", "/v1/models/*", models_describe },
    { "POST", "/v1/responses", responses_create },
    { "POST", "/v1/messages", messages_create },
    { "POST", "/v1/messages/count_tokens", messages_count_tokens },
    { "GET", "/", ollama_root, .keyless = true },
    { "GET", "/api/version", ollama_version },
    { "GET", "/api/tags", ollama_tags },
    { "GET", "/api/ps", ollama_ps },
    { "POST", "/api/show", ollama_show },
    { "POST", "/api/chat", ollama_chat },
    { "POST", "/api/generate", ollama_generate },
    { "POST", "/api/pull", ollama_refuse_pull },
    { "POST", "/api/copy", ollama_refuse_copy },
    { "POST", "/api/create", ollama_refuse_create },
    { "DELETE", "/api/delete", ollama_refuse_delete },
    { "POST", "/infill", infill_serve },
    { "POST", "/tokenize", llama_server_tokenize },
    { "POST", "/detokenize", llama_server_detokenize },
    { "GET", "/props", llama_server_props },
    { "GET", "/health", serve_health, .keyless = true },
    { "GET", "/metrics", metrics_serve },
};

/* Docker Model Runner has OpenAI's paths under /engines, and under /engines/BACKEND. */
static const char *without_engine(const char *path)
{
    if (!starts_with(path, "/engines/"))
        return path;
    const char *rest = path + strlen("/engines");
    if (!starts_with(rest, "/v1/"))
        rest = strchrnul(rest + 1, '/');
    return starts_with(rest, "/v1/") ? rest : path;
}

const struct route *routes_find(const char *path, const char **ret_rest)
{
    path = without_engine(path);
    for (const struct route *route = ROUTES; route < ROUTES + COUNT(ROUTES); route++) {
        size_t size = strcspn(route->path, "*");
        if (strncmp(path, route->path, size) == 0 && (route->path[size] || !path[size])) {
            *ret_rest = path + size;
            return route;
        }
    }
    return NULL;
}

const struct http_api *routes_find_api(const char *path)
{
    path = without_engine(path);
    return starts_with(path, "/v1/messages")    ? &ANTHROPIC_API
           : starts_with(path, "/v1/responses") ? &RESPONSES_API
           : starts_with(path, "/api/")         ? &OLLAMA_API
                                                : &OPENAI_API;
}

const char *routes_advice(const char *path)
{
    if (strstr(path, "/embed"))
        return "moed has no embeddings";
    if (starts_with(path, "/v1/responses/"))
        return "moed stores no responses";
    return "moed has no such route. The base URL ends in /v1 for OpenAI's clients, and has no path for Anthropic's "
           "and Ollama's";
}
