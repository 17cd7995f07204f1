/* table.h: columns that line up, whatever their cells hold. */
#pragma once

#include "proto/util/json.h"

/* A table is a list of rows, each a list of strings. */
#define table_new json_object_new_array

/* Copies the cells, which are strings. */
#define table_add(table, ...) table_add_row(table, (const char *const[]){ __VA_ARGS__, NULL })
void table_add_row(struct json_object *table, const char *const *cells);

/* The caller frees it. */
MUST_USE char *table_text(const struct json_object *table, const char *indent);

/* These find a column by its heading in the first row. table_fit() acts only if stdout is a terminal: it drops the
 * named columns, in that order, until the table is narrow enough. */
void table_drop(struct json_object *table, const char *heading);
#define table_fit(table, ...) table_fit_by(table, (const char *const[]){ __VA_ARGS__, NULL })
void table_fit_by(struct json_object *table, const char *const *droppable);

void table_print(const struct json_object *table, const char *indent);
