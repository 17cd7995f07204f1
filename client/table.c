#include "client/table.h"

#include "client/console.h"
#include "client/display.h"

#include <assert.h>

enum { MAX_COLUMNS = 12, GAP = 2 };

void table_add_row(struct json_object *table, const char *const *cells)
{
    struct json_object *row = json_object_new_array();
    for (; *cells; cells++) {
        AUTO_FREE char *line = display_line(*cells);
        json_object_array_add(row, json_object_new_string(line));
    }
    assert(length_of(row) <= MAX_COLUMNS);
    json_object_array_add(table, row);
}

char *table_text(const struct json_object *table, const char *indent)
{
    int widths[MAX_COLUMNS] = { 0 };
    for (size_t i = 0; i < length_of(table); i++)
        for (size_t j = 0; j < length_of(item_at(table, i)); j++)
            widths[j] = MAX(widths[j], display_width(text_of(item_at(item_at(table, i), j))));

    char *text;
    size_t size;
    FILE *out = allocated(open_memstream(&text, &size));
    for (size_t i = 0; i < length_of(table); i++) {
        const struct json_object *row = item_at(table, i);
        fputs(indent, out);
        for (size_t j = 0; j < length_of(row); j++) {
            const char *cell = text_of(item_at(row, j));
            fprintf(out, "%s%*s", cell, j + 1 < length_of(row) ? widths[j] - display_width(cell) + GAP : 0, "");
        }
        fputc('\n', out);
    }
    fclose(out);
    return text;
}

void table_print(const struct json_object *table, const char *indent)
{
    AUTO_FREE char *text = table_text(table, indent);
    console_print("%s", text);
}
