/* operands.h: random weights and input rows, on both sides and known to the host. */
#pragma once

#include "tests/gpu/checks.h"

/* To make a large matrix quickly, each of its panels is a copy of one of a few, chosen by lot. */
enum { FEW_PANELS = 7 };

struct weights {
    struct matrix shape;
    struct known distinct; /* the panels that it is made of */
    const int *sources;    /* which of those each of its own is */
    const float *bias;
    float largest; /* of its values */
    struct matrix on[SIDES];
};

struct weights weights_new(struct rig *rig, struct matrix shape, bool biased, int distinct_panels);

/* On the host alone: at the host's addresses that `matrix` has. */
struct weights weights_fill(struct bench *bench, struct matrix matrix, int distinct_panels);

/* Such as "e2m1.e8m0x32". */
struct label {
    char text[32];
};

struct label encoding_label(struct encoding encoding);

struct rows {
    int cols;
    float *x;
    const float *gain; /* or NULL */
    float epsilon;
    struct buffer_pair inputs, normed;
    struct input on[SIDES];
};

/* They are scaled so that products are of the order of 1, where activations bend. `hidden_workspace` is the scratch
 * that any hidden rows need. */
struct rows rows_new(struct rig *rig, struct case_params test, int cols, bool normed, size_t hidden_workspace);

float to_bf16(float value);

/* Random if they are to be added to, and otherwise NaN. */
struct buffer_pair outputs_new(struct rig *rig, struct case_params test, int width, bool add);

/* What a case does not set, it leaves to lot. */
bool random_bool(struct bench *bench);
struct encoding random_encoding(struct bench *bench);
struct case_params random_case_params(struct bench *bench, int rows);

/* A small one. With no encoding, each matrix has its own. */
struct op_spec random_mlp(struct bench *bench, const struct encoding *encoding, enum activation_kind kind);
const char *activation_name(enum activation_kind kind);
