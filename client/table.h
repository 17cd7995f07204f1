/* table.h: columns that line up, whatever their cells hold. */
#pragma once

#include "client/tree.h"

/* A table is a list of rows, each a list of strings. */
#define table_new json_object_new_array

/* Copies the cells, which are strings. */
#define table_add(table, ...) table_add_row(table, (const char *const[]){ __VA_ARGS__, NULL })
void table_add_row(struct json_object *table, const char *const *cells);

/* The caller frees it. */
MUST_USE char *table_text(const struct json_object *table, const char *indent);

void table_print(const struct json_object *table, const char *indent);
