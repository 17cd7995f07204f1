/* Every HTTP route. An API is a folder beside openai/, with a `struct http_api` and its rows in this table. */
#include "api/http/route.h"
#include "api/openai/openai.h"

static int serve_health(struct exchange *exchange, UNUSED const struct route_request *request, UNUSED struct err *err)
{
    exchange_reply_json(exchange, 200, json_set_text(NULL, "status", "ok"));
    return 0;
}

const struct http_api *const ROUTES_DEFAULT_API = &OPENAI_API;

static const struct route ROUTES[] = {
    { "/v1/chat/completions", &OPENAI_API, completions_chat, ROUTE_POST },
    { "/v1/completions", &OPENAI_API, completions_text, ROUTE_POST },
    { "/v1/models", &OPENAI_API, models_list, ROUTE_GET },
    { "/v1/models/", &OPENAI_API, models_describe, ROUTE_GET },
    { "/infill", &OPENAI_API, infill_serve, ROUTE_POST },
    { "/health", &OPENAI_API, serve_health, ROUTE_GET, .keyless = true },
    { "/metrics", &OPENAI_API, metrics_serve, ROUTE_GET },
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
        if (ends_with(route->path, "/") ? starts_with(path, route->path) : strcmp(path, route->path) == 0) {
            *ret_rest = path + strlen(route->path);
            return route;
        }
    }
    return NULL;
}
