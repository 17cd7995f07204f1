/* operands.h: random weights and input rows, uploaded to both backends and kept on the host. */
#pragma once

#include "tests/gpu/checks.h"

/* To make a large matrix quickly, each of its panels is a random choice among a few distinct ones. */
enum { FEW_PANELS = 7 };

struct weights {
    struct matrix shape;
    struct known distinct; /* the panels that it is made of */
    const int *sources;    /* for each panel, which distinct panel it copies */
    const float *bias;
    float largest; /* of its values */
    struct matrix on[SIDES];
};

struct weights weights_new(struct rig *rig, struct matrix shape, bool biased, int distinct_panels);

/* Fills a matrix only on the host, at the host addresses that `matrix` holds. */
struct weights weights_fill(struct bench *bench, struct matrix matrix, int distinct_panels);

/* Such as "e2m1.e8m0x32". */
struct label {
    char text[48];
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

/* The rows are scaled so that outputs are of the order of 1, where activations are not linear. `hidden_workspace` is
 * the workspace that any hidden rows need. */
struct rows rows_new(struct rig *rig, struct case_params test, int cols, bool normed, size_t hidden_workspace);

float to_bf16(float value);

/* Random if they are to be added to, and otherwise NaN. */
struct buffer_pair outputs_new(struct rig *rig, struct case_params test, int width, bool add);

/* Cases choose at random whatever they do not set. */
bool random_bool(struct bench *bench);
struct encoding random_encoding(struct bench *bench);
struct case_params random_case_params(struct bench *bench, int rows);

/* A small MLP. If no encoding is given, each matrix gets its own. */
struct op_spec random_mlp(struct bench *bench, const struct encoding *encoding, enum activation_kind kind);
const char *activation_name(enum activation_kind kind);
