#include "client/term/table.h"

#include "client/term/console.h"
#include "client/term/display.h"

#include <assert.h>

enum { MAX_COLUMNS = 12, GAP = 2 };

void table_add_row(struct json_object *table, const char *const *cells)
{
    struct json_object *row = json_object_new_array();
    for (; *cells; cells++) {
        AUTO_FREE char *line = display_line(*cells);
        json_object_array_add(row, json_object_new_string(line));
    }
    assert(json_length(row) <= MAX_COLUMNS);
    json_object_array_add(table, row);
}

static int column_width(const struct json_object *table, size_t column)
{
    int width = 0;
    for (size_t i = 0; i < json_length(table); i++)
        width = MAX(width, display_width(json_as_text(json_item(json_item(table, i), column))));
    return width;
}

static int whole_width(const struct json_object *table)
{
    int width = -GAP;
    for (size_t j = 0; j < json_length(json_item(table, 0)); j++)
        width += GAP + column_width(table, j);
    return width;
}

void table_drop(struct json_object *table, const char *heading)
{
    const struct json_object *headings = json_item(table, 0);
    size_t column = 0;
    while (column < json_length(headings) && !text_equal(json_as_text(json_item(headings, column)), heading))
        column++;
    assert(column < json_length(headings));
    for (size_t i = 0; i < json_length(table); i++)
        json_object_array_del_idx(json_item(table, i), column, 1);
}

void table_fit_by(struct json_object *table, const char *const *droppable)
{
    while (*droppable && isatty(STDOUT_FILENO) && whole_width(table) > console_width(STDOUT_FILENO))
        table_drop(table, *droppable++);
}

char *table_text(const struct json_object *table, const char *indent)
{
    int widths[MAX_COLUMNS];
    for (size_t j = 0; j < MAX_COLUMNS; j++)
        widths[j] = column_width(table, j);

    struct buf text = { 0 };
    for (size_t i = 0; i < json_length(table); i++) {
        const struct json_object *row = json_item(table, i);
        buf_add(&text, str_of(indent));
        for (size_t j = 0; j < json_length(row); j++) {
            const char *cell = json_as_text(json_item(row, j));
            buf_format(&text, "%s%*s", cell, j + 1 < json_length(row) ? widths[j] - display_width(cell) + GAP : 0, "");
        }
        buf_add(&text, str_of("\n"));
    }
    return text.at ?: xstrdup("");
}

void table_print(const struct json_object *table, const char *indent)
{
    AUTO_FREE char *text = table_text(table, indent);
    console_print("%s", text);
}
