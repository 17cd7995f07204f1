#include "store/oci/oci.h"

#include "base/file.h"
#include "proto/registry_host.h"

#define DOCKER_MANIFEST "application/vnd.docker.distribution.manifest.v2+json"
#define ANY_MANIFEST                                                                                        \
    "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, " DOCKER_MANIFEST \
    ", application/vnd.docker.distribution.manifest.list.v2+json"

enum { MAX_INDEX_DEPTH = 2 };

static char *blob_url(const struct hub *hub, const struct digest *digest)
{
    return xformat("%s/v2/%s/blobs/sha256:%s", hub->config->endpoint, hub->name->repo, digest->hex);
}

static int refuse(const struct hub *hub, const struct http_request *request, struct retry *retry, struct err *err)
{
    struct oci *oci = hub->context;
    long status = request->status;
    if (request->at_endpoint && (status == 401 || status == 403))
        return oci_auth_refuse(&oci->auth, hub, request, retry, err);
    if (status == 404 && request->accept) /* only a manifest is asked for by type */
        return err_set(err, ERR_NOT_FOUND, "%s has no such model or %s; check the spelling, and a tag's letter case",
                       request->origin, hub->name->revision[0] ? "digest" : "tag");
    if (status == 404)
        return err_set(err, ERR_NOT_FOUND, "%s does not have that layer", request->origin);
    if (status == 429)
        return err_set(err, ERR_NETWORK, "%s is limiting the rate of requests%s", request->origin,
                       oci->auth.login || hub->name->kind == NAME_OLLAMA ? "" : " (less so after `docker login`)");
    return err_set(err, ERR_NETWORK, "%s answered with HTTP %ld", request->origin, status);
}

static int answer_challenge(const struct hub *hub, struct err *err)
{
    return oci_auth_answer(&((struct oci *)hub->context)->auth, hub, err);
}

static int discard(UNUSED struct http_request *request, UNUSED struct str bytes, struct err *err)
{
    return err_set(err, ERR_NETWORK, "only the status is wanted");
}

/* Returns whether the endpoint answers plain HTTP. A server that wants TLS answers with 400, or hangs up. */
static int speaks_plain_http(const struct hub *hub, struct err *err)
{
    struct http *http = NULL;
    if (http_open(hub->config, 0, hub->progress, &http, err) < 0)
        return -1;
    AUTO_FREE char *url = xformat("%s/v2/", hub->config->endpoint);
    struct http_request request = { .take = discard };
    int status = http_start(http, &request, url, err);
    while (status == 0 && !http_wait(http, PROGRESS_TICK_MS))
        status = progress_check_cancel(hub->progress, err);
    http_stop(http, &request);
    http_close(http);
    return status < 0 ? -1 : request.status != 0 && request.status != 400;
}

static int take_endpoint(struct hub_config *config, struct json_object *variables, const char *variable,
                         const char *usual, struct err *err)
{
    config->endpoint = xstrdup(json_text(variables, variable, usual));
    while (ends_with(config->endpoint, "/"))
        *strrchr(config->endpoint, '/') = 0;
    AUTO_FREE char *origin = url_origin(config->endpoint);
    if (!origin)
        return err_set(err, ERR_INVALID_REQUEST, "%s must be an address that starts with https:// or http://",
                       variable);
    return 0;
}

/* As in Docker, only a registry on loopback may go without TLS. */
static int choose_endpoint(const struct hub *hub, struct hub_config *config, struct json_object *variables,
                           struct err *err)
{
    const struct name *name = hub->name;
    if (name->kind == NAME_OLLAMA)
        return take_endpoint(config, variables, "MOE_OLLAMA_ENDPOINT", "https://registry.ollama.ai", err);
    if (text_equal(name->host, DOCKER_HUB))
        return take_endpoint(config, variables, "MOE_DOCKER_ENDPOINT", "https://registry-1." DOCKER_HUB, err);
    config->endpoint = xformat("http://%s", name->host);
    AUTO_FREE char *origin = url_origin(config->endpoint);
    if (!origin)
        return err_set(err, ERR_INVALID_REQUEST, "%s is not a host and a port", name->host);
    int plain = url_is_loopback(origin) ? speaks_plain_http(hub, err) : 0;
    if (plain == 0) {
        free(config->endpoint);
        config->endpoint = xformat("https://%s", name->host);
    }
    return MIN(plain, 0);
}

int oci_open(struct oci *oci, struct hub *hub, struct hub_config *config, struct json_object *variables,
             struct json_object *login, uint64_t rate, struct err *err)
{
    static const struct hub_protocol DISTRIBUTION = { blob_url, refuse, answer_challenge };
    hub->protocol = &DISTRIBUTION;
    hub->context = oci;
    oci->auth.login = login;
    oci->auth.token_host = json_text(variables, "MOE_TOKEN_HOST", NULL);
    *config = hub_config_route(variables);
    config->loopback_is_direct = true;
    if (choose_endpoint(hub, config, variables, err) < 0)
        return -1;
    return http_open(config, rate, hub->progress, &hub->http, err);
}

/* `reference` is a tag or a digest. Only a digest has a colon. */
static int get_manifest(const struct hub *hub, const char *reference, struct json_object **ret,
                        struct digest *ret_digest, struct err *err)
{
    AUTO_FREE char *url = xformat("%s/v2/%s/manifests/%s", hub->config->endpoint, hub->name->repo, reference);
    struct hub_query query = { url, OCI_MAX_MANIFEST, hub->name->kind == NAME_OLLAMA ? DOCKER_MANIFEST : ANY_MANIFEST };
    AUTO_BUF struct buf text = { 0 };
    if (hub_get(hub, query, &text, err) < 0)
        return -1;
    *ret_digest = digest_sha256(buf_str(&text));
    const char *colon = strchr(reference, ':');
    if (colon && !text_equal(colon + 1, ret_digest->hex))
        return err_set(err, ERR_BAD_CHECKPOINT, "the manifest that the registry sent does not match its digest");
    if (json_parse(buf_str(&text), ret, err) < 0)
        return err_set(err, ERR_NETWORK,
                       "the server does not answer as a registry does; check the host, or log in to "
                       "the network");
    return 0;
}

int oci_list(struct oci *oci, const struct hub *hub, struct listing *listing, struct err *err)
{
    const struct name *name = hub->name;
    AUTO_FREE char *reference = xstrdup(name->revision[0] ? name->revision : name->label[0] ? name->label : "latest");
    for (int depth = 0; depth <= MAX_INDEX_DEPTH; depth++) {
        AUTO(json_object) *document = NULL;
        struct digest next;
        if (get_manifest(hub, reference, &document, &listing->commit, err) < 0)
            return -1;
        if (!oci_manifest_is_index(document))
            return oci_manifest_read(document, listing, &oci->manifest, err);
        int choices = oci_manifest_pick(document, &next, err);
        if (choices < 0)
            return -1;
        if (choices > 1)
            progress_notice(hub->progress,
                            "Taking the first of the %d manifests in its index. For another, add "
                            "@sha256: and that one's digest",
                            choices);
        free(reference);
        reference = xformat("sha256:%s", next.hex);
    }
    return err_set(err, ERR_UNSUPPORTED, "its indexes are nested over %d deep", MAX_INDEX_DEPTH);
}

static int read_blob(const struct oci *oci, const struct hub *hub, const struct digest *digest, size_t limit,
                     struct buf *ret, struct err *err)
{
    if (oci->blob_prefix) {
        AUTO_FREE char *path = xformat("%s%s", oci->blob_prefix, digest->hex);
        return file_read(path, limit, ret, err) < 0 ? err_wrap(err, "%s", path) : 0;
    }
    AUTO_FREE char *url = blob_url(hub, digest);
    return hub_get(hub, (struct hub_query){ url, limit }, ret, err);
}

int oci_get_blob(const struct oci *oci, const struct hub *hub, struct oci_blob blob, size_t limit, struct buf *ret,
                 struct err *err)
{
    if (blob.size > limit)
        return err_set(err, ERR_UNSUPPORTED, "it is over the limit of %s", size_text(limit).text);
    if (read_blob(oci, hub, &blob.digest, limit, ret, err) < 0)
        return -1;
    if (!text_equal(digest_sha256(buf_str(ret)).hex, blob.digest.hex))
        return err_set(err, ERR_BAD_CHECKPOINT, "it does not match its digest");
    return 0;
}
