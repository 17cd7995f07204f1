/* model.h: a model as data. Whatever its family, it is an embedding, a list of residual blocks and a head:
 *
 *   x = embedding_scale * embedding[token]
 *   x += block.scale * mixer(norm(x))      for each block
 *   logits = logit_scale * head(norm(x))
 *
 * Immutable once described, so threads may share one. */
#pragma once

#include "base/mem.h"
#include "checkpoint/source.h"
#include "kernels/backend.h"

/* An index into the model's `weights`. Zero is none. */
typedef int weight_id;

/* A part of the trunk, which is all but the experts. */
struct weight {
    struct source source;
    bool vector; /* kept as plain F32, and not packed */
};

struct linear {
    weight_id matrix, bias;
};

struct rms_norm {
    weight_id gain;
    float epsilon;
};

struct rope {
    int size; /* of the part of a head that turns */
    float gain;
    const float *frequencies; /* [size / 2] */
};

struct attention {
    struct heads heads;
    struct linear q, k, v, out;
    struct rms_norm q_norm, k_norm; /* of each head */
    struct rope rope;
    float scale; /* of the scores */
    int window;  /* 0 for none */
};

struct dense {
    int width;
    struct linear gate, up, down;
};

struct expert {
    struct source gate, up, down;
};

struct mixture {
    int width, count, active;
    struct linear router;
    const struct expert *experts; /* [count], all encoded alike */
};

enum mixer { MIXER_ATTENTION, MIXER_DENSE, MIXER_MIXTURE, MIXER_COUNT };

struct block {
    struct rms_norm norm;
    float scale;
    enum mixer mixer;
    union {
        struct attention attention;
        struct dense dense;
        struct mixture mixture;
    };
};

struct model {
    const char *family;
    int width, vocabulary, context;
    weight_id embedding;
    float embedding_scale;
    struct block *blocks;
    int block_count;
    struct rms_norm norm;
    struct linear head; /* its matrix may be the embedding */
    float logit_scale;

    struct weight *weights;
    int weight_count;
    struct arena arena;
};

void model_free(struct model *model); /* accepts NULL */
DEFINE_AUTO(model, model_free);

struct model_totals {
    uint64_t parameters, active_parameters; /* all, and those that one token uses */
    uint64_t bytes_per_token;               /* of weights read to decode one */
    enum encoding encoding;                 /* of most parameters */
};

struct model_totals model_totals(const struct model *model);
