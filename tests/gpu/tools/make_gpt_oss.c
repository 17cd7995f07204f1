/* Writes config.json and model.safetensors for a gpt-oss-20b of random weights, in OpenAI's format: MXFP4 experts and a
 * BF16 trunk. It needs only libc, and is as fast as the disk, since each tensor repeats a pool of values. */
#include "tests/unit/random.h"

#include "kernels/element.h"

#include <errno.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

struct shape {
    size_t layers, width, queries, keys, experts, vocabulary; /* queries and keys count heads */
    double gain;                                              /* of what a block adds to the residual stream */
};

/* In a deep model the gain is low, or every token would soon choose the same experts. In the small one it is high, so
 * that one wrong expert shows in the scores. */
static const struct shape FULL = { 24, 2880, 64, 8, 32, 201088, 0.25 }, SMALL = { 2, 192, 4, 2, 32, 320, 2 };

enum { HEAD_SIZE = 64, BLOCK = 32, POOL_BYTES = 2 * 100003 }; /* twice a prime, so that rows do not repeat */

enum filling { BF16_VALUES, FP4_CODES, FP4_SCALES };

struct tensor {
    const char *name;
    size_t sizes[4]; /* up to a zero */
    double deviation, mean;
    enum filling filling;
};

/* The tensors are gone through twice: for the header, and for their data. */
struct writer {
    FILE *file;
    bool in_header;
    size_t offset;
    uint64_t seed;
};

static void fill_pool(struct writer *writer, const struct tensor *tensor, uint8_t *pool)
{
    const double code_deviation = 2.93; /* of the sixteen values of FP4 */
    for (size_t at = 0; at < POOL_BYTES; at += 2) {
        uint16_t bits = (uint16_t)random_next(&writer->seed);
        if (tensor->filling == BF16_VALUES)
            bits = bf16_from_float((float)(tensor->mean + tensor->deviation * sqrt(3) * (bits / 32767.5 - 1)));
        else if (tensor->filling == FP4_SCALES)
            bits = (uint16_t)(0x101 * (127 + lround(log2(tensor->deviation / code_deviation))) - (bits & 0x101));
        memcpy(pool + at, &bits, sizeof bits);
    }
}

static void put(struct writer *writer, const char *prefix, struct tensor tensor)
{
    size_t size = tensor.filling == BF16_VALUES ? 2 : 1;
    int rank = 0;
    while (rank < 4 && tensor.sizes[rank])
        size *= tensor.sizes[rank++];
    if (writer->in_header) {
        fprintf(writer->file, "%c\"%s%s\":{\"dtype\":\"%s\",\"shape\":", writer->offset ? ',' : '{', prefix,
                tensor.name, tensor.filling == BF16_VALUES ? "BF16" : "U8");
        for (int i = 0; i < rank; i++)
            fprintf(writer->file, "%c%zu", i ? ',' : '[', tensor.sizes[i]);
        fprintf(writer->file, "],\"data_offsets\":[%zu,%zu]}", writer->offset, writer->offset + size);
        writer->offset += size;
        return;
    }
    static uint8_t pool[POOL_BYTES];
    fill_pool(writer, &tensor, pool);
    for (size_t done = 0; done < size && !ferror(writer->file); done += POOL_BYTES)
        fwrite(pool, 1, MIN(POOL_BYTES, size - done), writer->file);
}

static void put_layer(struct writer *writer, const struct shape *shape, size_t layer)
{
    size_t width = shape->width, queries = shape->queries * HEAD_SIZE, keys = shape->keys * HEAD_SIZE;
    size_t experts = shape->experts, blocks = width / BLOCK;
    double unit = 1 / sqrt((double)width), small = 0.02;
    const struct tensor tensors[] = {
        { "input_layernorm.weight", { width }, 0.1, 1 },
        { "self_attn.q_proj.weight", { queries, width }, unit },
        { "self_attn.q_proj.bias", { queries }, small },
        { "self_attn.k_proj.weight", { keys, width }, unit },
        { "self_attn.k_proj.bias", { keys }, small },
        { "self_attn.v_proj.weight", { keys, width }, unit },
        { "self_attn.v_proj.bias", { keys }, small },
        { "self_attn.o_proj.weight", { width, queries }, shape->gain / sqrt((double)queries) },
        { "self_attn.o_proj.bias", { width }, small },
        { "self_attn.sinks", { shape->queries }, 1 },
        { "post_attention_layernorm.weight", { width }, 0.1, 1 },
        { "mlp.router.weight", { experts, width }, unit },
        { "mlp.router.bias", { experts }, small },
        { "mlp.experts.gate_up_proj_blocks", { experts, 2 * width, blocks, BLOCK / 2 }, .filling = FP4_CODES },
        { "mlp.experts.gate_up_proj_scales", { experts, 2 * width, blocks }, unit, .filling = FP4_SCALES },
        { "mlp.experts.gate_up_proj_bias", { experts, 2 * width }, small },
        { "mlp.experts.down_proj_blocks", { experts, width, blocks, BLOCK / 2 }, .filling = FP4_CODES },
        { "mlp.experts.down_proj_scales", { experts, width, blocks }, shape->gain * unit, .filling = FP4_SCALES },
        { "mlp.experts.down_proj_bias", { experts, width }, small },
    };
    char prefix[48];
    snprintf(prefix, sizeof prefix, "model.layers.%zu.", layer);
    for (size_t i = 0; i < sizeof tensors / sizeof *tensors; i++)
        put(writer, prefix, tensors[i]);
}

static void put_model(struct writer *writer, const struct shape *shape)
{
    put(writer, "model.", (struct tensor){ "embed_tokens.weight", { shape->vocabulary, shape->width }, 1 });
    for (size_t layer = 0; layer < shape->layers; layer++)
        put_layer(writer, shape, layer);
    put(writer, "model.", (struct tensor){ "norm.weight", { shape->width }, 0.1, 1 });
    put(writer, "lm_head.",
        (struct tensor){ "weight", { shape->vocabulary, shape->width }, 1 / sqrt((double)shape->width) });
}

static void write_weights(FILE *file, const struct shape *shape)
{
    struct writer writer = { file, true };
    uint64_t header_bytes = 0;
    fwrite(&header_bytes, sizeof header_bytes, 1, file);
    put_model(&writer, shape);
    fputc('}', file);
    fprintf(file, "%*s", (int)(-ftell(file) & 7), "");
    header_bytes = ftell(file) - sizeof header_bytes;
    writer.in_header = false;
    put_model(&writer, shape);
    fseek(file, 0, SEEK_SET);
    fwrite(&header_bytes, sizeof header_bytes, 1, file);
}

/* The rest of gpt-oss-20b's settings are the family's defaults. */
static void write_config(FILE *file, const struct shape *shape)
{
    fprintf(file,
            "{\"architectures\": [\"GptOssForCausalLM\"], \"model_type\": \"gpt_oss\", \"num_hidden_layers\": %zu,\n"
            " \"hidden_size\": %zu, \"intermediate_size\": %zu, \"num_attention_heads\": %zu,\n"
            " \"num_key_value_heads\": %zu, \"head_dim\": %d, \"num_local_experts\": %zu, \"num_experts_per_tok\": 4,\n"
            " \"vocab_size\": %zu, \"tie_word_embeddings\": false,\n"
            " \"quantization_config\": {\"quant_method\": \"mxfp4\"}}\n",
            shape->layers, shape->width, shape->width, shape->queries, shape->keys, HEAD_SIZE, shape->experts,
            shape->vocabulary);
}

static bool write_file(const char *name, void (*fill)(FILE *, const struct shape *), const struct shape *shape)
{
    FILE *file = fopen(name, "we");
    if (!file)
        return false;
    fill(file, shape);
    bool failed = ferror(file);
    return fclose(file) == 0 && !failed;
}

int main(int argc, char **argv)
{
    if (argc != 3 || (strcmp(argv[1], "full") != 0 && strcmp(argv[1], "small") != 0)) {
        fputs("usage: make_gpt_oss full|small FOLDER\n", stderr);
        return 2;
    }
    const struct shape *shape = strcmp(argv[1], "full") == 0 ? &FULL : &SMALL;
    if (chdir(argv[2]) == 0 && write_file("config.json", write_config, shape) &&
        write_file("model.safetensors", write_weights, shape))
        return EXIT_SUCCESS;
    fprintf(stderr, "make_gpt_oss: %s: %s\n", argv[2], strerror(errno));
    return EXIT_FAILURE;
}
