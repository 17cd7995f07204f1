/* model.h: a model as data. Whatever its family, it is an embedding, a list of residual blocks and a head:
 *
 *   x = embedding_scale * embedding[token]
 *   x += block.scale * mixer(norm(x))      for each block
 *   logits = logit_scale * head(norm(x))
 *
 * Immutable once described, so threads may share one. */
#pragma once

#include "checkpoint/source.h"
#include "kernels/backend.h"
#include "models/generation.h"
#include "proto/names.h"
#include "proto/util/mem.h"

/* An index into the model's `weights`. Zero is none. */
typedef int weight_id;

/* A tensor of the trunk, which is every weight but the experts. */
struct weight {
    struct source source;
    bool vector;         /* kept as plain F32, and not packed */
    bool nonzero;        /* all zeros would mean an unfinished download */
    bool keep_precision; /* not to be quantized at load */
};

struct linear {
    weight_id matrix, bias;
};

struct rms_norm {
    weight_id gain;
    float epsilon;
};

struct rope {
    int size; /* how many elements of a head are rotated */
    float gain;
    const float *frequencies; /* [size / 2] */
};

struct attention {
    struct heads heads;
    struct linear q, k, v, out;
    struct rms_norm q_norm, k_norm; /* applied to each head */
    weight_id sinks;
    struct rope rope;
    float scale; /* multiplies the scores */
    int window;  /* the sliding window, or 0 */
};

struct mlp {
    int intermediate_size;
    struct activation activation;
    struct linear gate, up, down;
};

enum { GATE, UP, DOWN, EXPERT_MATRICES };

/* A matrix or bias that the model does not have has no rows. */
struct expert {
    struct source matrices[EXPERT_MATRICES], biases[EXPERT_MATRICES];
};

/* latent_out(sum of weight * expert(latent_in x)) + shared(x), with whichever of these it has. */
struct moe {
    int count, intermediate_size;
    int hidden_size; /* of an expert's input and output: the model's, or the latent size */
    struct activation activation;
    bool biased;
    struct expert *experts; /* [count], all encoded alike */
    struct routing routing;
    struct linear router;
    weight_id score_bias;
    struct linear latent_in, latent_out;
    struct mlp shared;
};

/* Mamba-2. */
struct mamba {
    struct scan_shape shape;
    struct linear in, out;
    weight_id kernel, kernel_bias, A_log, D, dt_bias;
    float dt_min, dt_max;
    struct rms_norm norm;
};

enum mixer { MIXER_ATTENTION, MIXER_MLP, MIXER_MOE, MIXER_MAMBA, MIXER_COUNT };

struct block {
    struct rms_norm norm;
    float scale;
    weight_id weights_end; /* its weights are those below this id that belong to no earlier block, embedding or head */
    enum mixer mixer;
    union {
        struct attention attention;
        struct mlp mlp;
        struct moe moe;
        struct mamba mamba;
    };
};

/* Multi-token prediction (MTP). An MTP head is a small model that shares the embedding and the LM head, and starts with
 *
 *   x = projection(embedding_norm(embedding[token]), hidden_norm(the main model's final norm(x)))
 *
 * The first head takes the token after each position, the second the one after that, and so on. */
struct mtp_input {
    struct rms_norm embedding_norm, hidden_norm;
    struct linear projection;
};

enum { MAX_MTP_HEADS = 4 };

struct model {
    const char *family;
    int hidden_size, vocab_size, context;
    weight_id embedding;
    float embedding_scale;
    struct block *blocks;
    int block_count;
    struct rms_norm norm;
    struct linear head; /* its matrix may be the embedding */
    float logit_scale;
    struct sampling_advice advice;

    struct model *mtp_heads[MAX_MTP_HEADS];
    int mtp_head_count;
    bool mtp_recurrent;         /* the one MTP head is applied again to its own output */
    struct mtp_input mtp_input; /* set in an MTP head only */

    struct weight *weights;
    int weight_count;
    struct arena arena;
};

void model_free(struct model *model); /* accepts NULL */
DEFINE_AUTO(model, model_free);

/* Marks float matrices, but not routers, to be quantized as they load. Call it before the model is shared. */
void model_quantize(struct model *model, enum quantize mode);

/* Whether model_quantize() would change anything. */
bool model_can_quantize(const struct model *model, enum quantize mode);

enum { MAX_LABELS = 40 }; /* more than source_label() can return */

struct model_totals {
    uint64_t parameters, active_parameters; /* all, and those that one token uses */
    uint64_t bytes_per_token;               /* bytes of weights that decoding one token reads */
    struct encoding_total {
        const char *label;
        uint64_t parameters, bytes;
    } encodings[MAX_LABELS]; /* most parameters first */
    int encoding_count;
};

struct model_totals model_totals(const struct model *model);
