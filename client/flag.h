/* flag.h: a named value that the user can give, described once for the command line, the help and the chat's /set. */
#pragma once

#include "proto/util/json.h"

enum flag_kind {
    FLAG_SWITCH,
    FLAG_INTEGER,  /* from `min` to `max` */
    FLAG_NUMBER,   /* from `min` to `max` */
    FLAG_DURATION, /* from `min` to `max` seconds, with an optional unit */
    FLAG_SIZE,     /* from `min` to `max` bytes, with an optional unit */
    FLAG_SEED,     /* any 64 bits, signed or not */
    FLAG_TEXT,
    FLAG_FILE,   /* a path, whose text is the value */
    FLAG_SECRET, /* as FLAG_FILE, without trailing white space. The daemon shows it only as true */
    FLAG_CHOICE, /* a word of `placeholder`, "a|b|c" */
    FLAG_TEXTS,  /* repeats up to `max` times, each of up to `min` bytes, into a list */
    FLAG_TOKENS, /* repeats a token's id up to `max` times, into a list */
    FLAG_BIASES, /* repeats ID=NUMBER, into a map */
};

/* A table of these ends with a row that has no name. */
struct flag {
    const char *name; /* with dashes. Its value's key has underscores instead, as on the wire */
    enum flag_kind kind;
    const char *placeholder, *help;
    double min, max;
    const char *short_name; /* a short form, such as "-f" */
};

struct flag_key {
    char text[32];
};
struct flag_key flag_key(const struct flag *flag);

bool flag_takes_path(const struct flag *flag);

/* Finds a flag by its name or key, or returns NULL. */
const struct flag *flag_find(const struct flag *flags, const char *name);

/* Parses the text and puts the value into the map `values`; a switch needs no text. A wrong value changes nothing, and
 * the error calls the flag by `prefix` and its name. */
MUST_USE int flag_set(const struct flag *flag, const char *prefix, const char *text, struct json_object *values);

/* Adds a row of help for each flag to a table. */
void flag_describe(const struct flag *flags, const char *prefix, struct json_object *table);
