#include "family/generation.h"

#include <math.h>
#include <stdio.h>

#define FILE_NAME "generation_config.json"

static int read_number(struct json_object *file, const char *key, double least, double most, double *ret,
                       struct err *err)
{
    struct json_object *value = json_get(file, key);
    *ret = json_is_number(value) ? json_object_get_double(value) : NAN;
    if (value && !(*ret >= least && *ret <= most))
        return err_set(err, ERR_BAD_CHECKPOINT, FILE_NAME ": %s must be a number from %g to %g", key, least, most);
    return 0;
}

/* eos_token_id is one id or a list of them. */
static int read_end_tokens(struct json_object *file, const char *name, struct generation *generation, struct err *err)
{
    struct json_object *value = json_get(file, "eos_token_id");
    bool list = json_object_is_type(value, json_type_array);
    for (size_t i = 0; i < (list ? json_length(value) : value != NULL); i++) {
        struct json_object *id = list ? json_item(value, i) : value;
        if (!json_object_is_type(id, json_type_int) || generation->end_count == MAX_END_TOKENS)
            return err_set(err, ERR_BAD_CHECKPOINT, "%s: eos_token_id must be a token id, or a list of up to %d", name,
                           MAX_END_TOKENS);
        generation->end_tokens[generation->end_count++] = json_object_get_int(id);
    }
    return 0;
}

int generation_read(const struct fileset *files, struct json_object *config, struct generation *ret, struct err *err)
{
    AUTO(json_object) *file = NULL;
    AUTO(json_object) *tokenizer = NULL;
    struct generation generation = { 0 };
    if (fileset_json(files, FILE_NAME, false, &file, err) < 0 ||
        fileset_json(files, "tokenizer_config.json", false, &tokenizer, err) < 0 ||
        read_number(file, "temperature", 0, 1e6, &generation.temperature, err) < 0 ||
        read_number(file, "top_k", -1, 1e9, &generation.top_k, err) < 0 ||
        read_number(file, "top_p", 0, 1, &generation.top_p, err) < 0 ||
        read_number(file, "min_p", 0, 1, &generation.min_p, err) < 0 ||
        read_number(file, "repetition_penalty", 0.01, 100, &generation.repetition_penalty, err) < 0 ||
        read_end_tokens(file, FILE_NAME, &generation, err) < 0)
        return -1;
    generation.ends_listed = generation.end_count > 0;
    struct json_object *configs[] = { config, json_get(config, "text_config"), json_get(config, "llm_config") };
    for (size_t i = 0; i < COUNT(configs) && generation.end_count == 0; i++)
        if (read_end_tokens(configs[i], "config.json", &generation, err) < 0)
            return -1;
    if (!json_flag(file, "do_sample", true))
        generation.temperature = 0;

    /* Many a chat model was tuned to end with its tokenizer's eos_token while its configs kept the base model's. */
    const char *marker = json_text(tokenizer, "eos_token", json_text(json_get(tokenizer, "eos_token"), "content", ""));
    snprintf(generation.end_marker, sizeof generation.end_marker, "%s", marker);
    *ret = generation;
    return 0;
}
