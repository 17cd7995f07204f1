#include "text/tokenizer/char_set.h"

#include "proto/util/mem.h"
#include "text/unicode.h"

#include <ctype.h>

void char_set_done(struct char_set *set)
{
    free(set->bounds);
    *set = (struct char_set){ 0 };
}

bool char_set_has(const struct char_set *set, int32_t point)
{
    size_t low = 0, high = set->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (set->bounds[middle] <= point)
            low = middle + 1;
        else
            high = middle;
    }
    return low % 2;
}

/* Says whether the set holds the code points from `point` on. Calls come in ascending order. */
static void set_from(struct char_set *set, int32_t point, bool held)
{
    if (held == set->count % 2)
        return;
    GROW(set->bounds, set->capacity, set->count + 1);
    set->bounds[set->count++] = point;
}

/* Keeps the code points that are in at least `least` of the two sets. */
static void merge(struct char_set *set, const struct char_set *other, size_t least)
{
    struct char_set merged = { 0 };
    for (size_t i = 0, j = 0; i < set->count || j < other->count;) {
        int32_t own = i < set->count ? set->bounds[i] : INT32_MAX;
        int32_t theirs = j < other->count ? other->bounds[j] : INT32_MAX;
        i += own <= theirs;
        j += theirs <= own;
        set_from(&merged, MIN(own, theirs), i % 2 + j % 2 >= least);
    }
    char_set_done(set);
    *set = merged;
}

void char_set_add(struct char_set *set, const struct char_set *other)
{
    merge(set, other, 1);
}

void char_set_intersect(struct char_set *set, const struct char_set *other)
{
    merge(set, other, 2);
}

void char_set_add_range(struct char_set *set, int32_t first, int32_t last)
{
    char_set_add(set, &(struct char_set){ (int32_t[]){ first, last + 1 }, 2 });
}

void char_set_invert(struct char_set *set)
{
    struct char_set inverse = { 0 };
    set_from(&inverse, 0, !char_set_has(set, 0));
    for (size_t i = 0; i < set->count && set->bounds[i] < UNICODE_END; i++)
        set_from(&inverse, set->bounds[i], i % 2);
    set_from(&inverse, UNICODE_END, false);
    char_set_done(set);
    *set = inverse;
}

/* Adds the runs of a table whose value, under the mask, is `wanted`. */
static void add_runs(struct char_set *set, const uint32_t *runs, size_t count, uint32_t mask, uint32_t wanted)
{
    AUTO_CHAR_SET struct char_set found = { 0 };
    for (size_t i = 0; i < count; i++)
        set_from(&found, (int32_t)(runs[i] >> UNICODE_VALUE_BITS), (runs[i] & mask) == wanted);
    set_from(&found, UNICODE_END, false);
    char_set_add(set, &found);
}

void char_set_add_class(struct char_set *set, enum unicode_class flag)
{
    add_runs(set, unicode_classes, unicode_classes_count, flag, flag);
}

/* A name of one letter stands for all the categories that start with it. */
static bool add_categories(struct char_set *set, const char *name)
{
    bool found = false;
    struct str names = UNICODE_TEXT(unicode_category_names);
    for (uint32_t value = 0; names.size > 0; value++) {
        const char *line = unicode_next_line(&names).at;
        if (line[0] == name[0] && (!name[1] || (line[1] == name[1] && !name[2]))) {
            add_runs(set, unicode_classes, unicode_classes_count, UNICODE_CATEGORY_MASK, value);
            found = true;
        }
    }
    return found;
}

static bool add_script(struct char_set *set, const char *name)
{
    AUTO_FREE char *spaced = xformat(" %s ", name);
    struct str names = UNICODE_TEXT(unicode_script_names);
    for (uint32_t value = 0; names.size > 0; value++) {
        struct str line = unicode_next_line(&names);
        AUTO_FREE char *aliases = xformat(" %.*s ", STR_ARGS(line));
        if (strstr(aliases, spaced)) {
            add_runs(set, unicode_scripts, unicode_scripts_count, UNICODE_VALUE_MASK, value);
            return true;
        }
    }
    return false;
}

bool char_set_add_property(struct char_set *set, struct str name)
{
    AUTO_FREE char *plain = xcalloc(name.size + 1, 1);
    for (size_t i = 0, size = 0; i < name.size; i++)
        if (name.at[i] != '_')
            plain[size++] = (char)tolower((uint8_t)name.at[i]);
    if (strcmp(plain, "any") != 0)
        return add_categories(set, plain) || add_script(set, plain);
    char_set_add_range(set, 0, UNICODE_END - 1);
    return true;
}

static bool is_one_character(const struct char_set *set)
{
    return set->count == 2 && set->bounds[1] == set->bounds[0] + 1;
}

static void add_characters(struct char_set *set, struct str text)
{
    for (size_t at = 0; at < text.size;) {
        int32_t point = unicode_next(text, &at);
        if (!char_set_has(set, point))
            char_set_add_range(set, point, point);
    }
}

void char_set_add_other_cases(struct char_set *set)
{
    struct str table = UNICODE_TEXT(unicode_other_cases);
    if (is_one_character(set)) {
        add_characters(set, unicode_look_up(table, set->bounds, 1));
        return;
    }
    while (table.size > 0) {
        struct str line = unicode_next_line(&table);
        if (char_set_has(set, unicode_next(line, &(size_t){ 0 })))
            add_characters(set, line);
    }
}
