/* attention.h: an attention block on both sides, with a few sequences whose pages come and go as a model's do. */
#pragma once

#include "tests/gpu/checks.h"

enum { SEQUENCES = 128 };

struct attention;

/* For calls of up to trial.rows, and sequences of up to `context` positions. It lasts until the case ends. */
struct attention *attention_new(struct rig *rig, const struct op_spec *spec, struct case_params test, int context);

/* Takes a sequence on to a multiple of PAGE_POSITIONS at little cost, with pages that appear in it more than once. */
void attention_skip(struct attention *attention, int index, int position);

/* Uploads all that one call needs, with so many new rows for each of the first `count` sequences. */
void attention_prepare(struct attention *attention, const int *rows, int count);
void attention_enqueue(struct attention *attention);

/* From now on calls only store, or only attend, or do both as at first. */
enum pass { STORING_AND_ATTENDING, STORING, ATTENDING };
void attention_set_pass(struct attention *attention, enum pass pass);

/* Takes a sequence back among the positions that it has stored, for calls that only attend. */
void attention_rewind(struct attention *attention, int index, int position);

/* Compares the results of the last call. */
void attention_expect(struct attention *attention);
