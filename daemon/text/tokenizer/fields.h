/* fields.h: typed members of tokenizer.json. One of the wrong type is a bad_checkpoint that names its key. */
#pragma once

#include "base/json.h"

/* Each borrows from the tree. A member that is null or absent is the fallback, or a fault where there is none. */
MUST_USE int field_of_type(struct json_object *object, const char *key, enum json_type type, struct json_object **ret,
                           struct err *err);
MUST_USE int field_text(struct json_object *object, const char *key, const char *fallback, struct str *ret,
                        struct err *err);
MUST_USE int field_character(struct json_object *object, const char *key, struct str *ret, struct err *err);
MUST_USE int field_flag(struct json_object *object, const char *key, bool fallback, bool *ret, struct err *err);
MUST_USE int field_count(struct json_object *object, const char *key, size_t *ret, struct err *err);

/* Returns the member's index in `names`, which ends with NULL. Any other text is `unsupported`. */
MUST_USE int field_choice(struct json_object *object, const char *key, const char *fallback, const char *const *names,
                          struct err *err);

enum { MAX_STAGES = 32 };

/* The parts of a normalizer, pre-tokenizer, post-processor or decoder, in the order in which they run. */
struct stages {
    struct json_object *at[MAX_STAGES];
    size_t count;
};

/* Appends `part`, unless it is null. A Sequence, however nested, gives the members of its `list` instead. */
MUST_USE int stages_add(struct stages *stages, struct json_object *part, const char *list, struct err *err);

/* Which stretches of text are given a space in front. */
enum prepend { PREPEND_ALWAYS, PREPEND_FIRST, PREPEND_NEVER };

/* SentencePiece's way to write a space, as the pre-tokenizer and the decoder both spell it. */
struct metaspace {
    struct str replacement;
    enum prepend prepend;
    bool split;
};

MUST_USE int field_metaspace(struct json_object *stage, struct metaspace *ret, struct err *err);
