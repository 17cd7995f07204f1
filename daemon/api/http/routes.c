#include "api/http/routes.h"

#include "api/http/metrics.h"
#include "api/openai/completions.h"
#include "api/openai/infill.h"
#include "api/openai/models.h"

static int serve_health(struct exchange *exchange, const struct route_request *request, struct err *err)
{
    (void)request, (void)err;
    struct json_object *health = json_object_new_object();
    json_set_text(health, "status", "ok");
    exchange_reply_json(exchange, 200, health);
    return 0;
}

static const struct route ROUTES[] = {
    { "/v1/chat/completions", completions_chat, ROUTE_POST },
    { "/v1/completions", completions_text, ROUTE_POST },
    { "/v1/models", models_list },
    { "/v1/models/", models_describe },
    { "/infill", infill_serve, ROUTE_POST },
    { "/health", serve_health, .keyless = true },
    { "/metrics", metrics_serve },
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
