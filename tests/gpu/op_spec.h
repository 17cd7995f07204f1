/* op_spec.h: one operation of a model, as a shape with no data. The same piece can be checked or timed. */
#pragma once

#include "kernels/backend.h"

enum piece_kind { EMBED, GATHER, PROJECT, MLP, ROUTE, EXPERTS, ATTEND, SCAN, SAMPLE };

/* The places of an MLP's matrices, or an expert's. */
enum { GATE, UP, DOWN };

struct piece {
    const char *name;
    enum piece_kind kind;
    int repeats; /* in a model */

    struct matrix matrices[3]; /* one that is not used has no rows */
    bool normed;               /* its input, or for attention each head */
    bool biased, add;
    bool weighted; /* an embedding's rows */
    struct activation activation;

    struct routing routing;
    int experts;
    bool favoured;

    bool sinks, spotted;
    struct heads heads;
    int rotary, window, ahead;

    struct scan_shape scan;
    int width; /* of what is gathered or sampled */
};

static inline int piece_matrix_count(const struct piece *piece)
{
    return piece->matrices[2].rows ? 3 : piece->matrices[1].rows ? 2 : 1;
}

static inline struct mlp piece_mlp(const struct piece *piece)
{
    const struct matrix *matrices = piece->matrices;
    return (struct mlp){ matrices[GATE], matrices[UP], matrices[DOWN], piece->activation, piece->biased };
}
