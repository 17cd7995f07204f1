#include "client/cmd/inspect_view.h"

#include "client/model.h"
#include "client/settings.h"
#include "client/term/console.h"
#include "client/term/table.h"
#include "client/term/units.h"

#include <math.h>

enum { SAMPLE_CONTEXT = 8192 };

/* Frees the text. */
static void add(struct json_object *table, const char *label, char *text)
{
    table_add(table, label, text);
    free(text);
}

static void add_list(struct json_object *table, const char *label, const struct json_object *items)
{
    for (size_t i = 0; i < length_of(items); i++)
        table_add(table, i ? "" : label, text_of(item_at(items, i)));
}

static void add_names(struct json_object *table, const struct json_object *model)
{
    const struct json_object *names = member(model, "names");
    for (size_t i = 0; i < length_of(names); i++) {
        const char *name = text_of(item_at(names, i)), *remote = text_at(member(model, "remotes"), name);
        add(table, i ? "" : "Names", *remote ? formatted("%s (remote: %s)", name, remote) : formatted("%s", name));
    }
}

static void add_encodings(struct json_object *table, const struct json_object *model)
{
    const struct json_object *encodings = member(model, "encodings");
    if (length_of(encodings) == 0)
        table_add(table, "Encodings", text_at(model, "quantization"));
    for (size_t i = 0; i < length_of(encodings); i++) {
        const struct json_object *encoding = item_at(encodings, i);
        add(table, i ? "" : "Encodings",
            formatted("%s: %s parameters in %s", text_at(encoding, "name"),
                      units_count(number_at(encoding, "parameters")).text,
                      units_bytes(number_at(encoding, "bytes")).text));
    }
}

static void add_memory(struct json_object *table, const struct json_object *model)
{
    if (!member(model, "memory_bytes"))
        return;
    double tokens = fmin(SAMPLE_CONTEXT, number_at(model, "context_length"));
    double context = number_at(model, "sequence_bytes") + tokens * number_at(model, "context_bytes_per_token");
    add(table, "Memory", formatted("%s to load", units_bytes(number_at(model, "memory_bytes")).text));
    double min = number_at(model, "least_memory_bytes");
    if (min > 0 && min < number_at(model, "memory_bytes"))
        add(table, "", formatted("%s at the least, reading experts from the disk", units_bytes(min).text));
    add(table, "", formatted("%s more for each chat of %.0f tokens", units_bytes(context).text, tokens));
}

static void add_weights(struct json_object *table, const struct json_object *model)
{
    add(table, "Parameters",
        formatted("%s, of which %s are active", units_count(number_at(model, "parameters")).text,
                  units_count(number_at(model, "active_parameters")).text));
    add_encodings(table, model);
    add(table, "Reads", formatted("%s for each token", units_bytes(number_at(model, "bytes_per_token")).text));
    add_memory(table, model);
    add(table, "Context", formatted("%s tokens", text_at(model, "context_length")));
    table_add(table, "Size", units_bytes(number_at(model, "size_bytes")).text);
}

void inspect_view_print(const struct json_object *model)
{
    AUTO(json_object) *table = table_new();
    add_names(table, model);
    if (member(model, "path"))
        table_add(table, "Path", text_at(model, "path"));
    table_add(table, "Id", model_short_id(text_at(model, "id")).text);
    if (member(model, "revision"))
        table_add(table, "Revision", text_at(model, "revision"));
    table_add(table, "Family", text_at(model, "architecture"));
    if (!is_set(model, "weightless"))
        add_weights(table, model);
    add_list(table, "Can do", member(model, "capabilities"));
    settings_describe(member(model, "settings"), "Setting ", table);
    table_print(table, "");
    if (is_set(model, "needs_unpacking"))
        console_note("Its zarr arrays are unpacked when it first runs. Matrices that prove to be MXFP4 then take about "
                     "a quarter of the memory shown here, or less.");
}
