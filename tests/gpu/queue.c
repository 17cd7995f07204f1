/* The GPU's queue and memory: graphs, copies of all sizes, other threads, a new context, and running out. */
#include "tests/gpu/attention.h"
#include "tests/gpu/tolerance.h"
#include "tests/gpu/workload.h"

#include "kernels/cuda/cuda.h"

#include <inttypes.h>
#include <pthread.h>
#include <string.h>

enum { WIDTH = 48, VOCABULARY = 100, WARM_UP_STEPS = 3, UPLOADERS = 11 };

static uint8_t *random_bytes(struct bench *bench, size_t size)
{
    uint64_t *words = buffer(bench, howmany(size, sizeof *words), sizeof *words);
    for (size_t i = 0; i < howmany(size, sizeof *words); i++)
        words[i] = random_next(&bench->seed);
    return (uint8_t *)words;
}

static void expect_bytes(struct rig *rig, const char *what, const void *got, const void *wanted, size_t size)
{
    if (memcmp(got, wanted, size) != 0)
        case_fail(rig, "%s: its %zu bytes differ", what, size);
}

/* Just enough of a model to have everything that changes between steps: a token, a position, pages and a quantile. */
struct toy {
    struct attention *attention;
    struct weights table;
    struct buffer_pair logits, token;
};

/* A model uploads nothing, so the uploads are kept out of the step. */
static void prepare_step(struct rig *rig, const struct toy *toy)
{
    attention_prepare(toy->attention, &(int){ 1 }, 1);
    rig->backends[SUBJECT]->finish(rig->backends[SUBJECT]);
}

/* The table's rows serve as logits, so both backends have the same. Sampling is greedy, but its adjustment changes. */
static void take_step(struct rig *rig, const struct toy *toy)
{
    struct backend *subject = rig->backends[SUBJECT];
    int32_t token = (int32_t)random_below(&rig->bench.seed, WIDTH);
    struct logit_adjust adjust = { (int32_t)random_below(&rig->bench.seed, VOCABULARY), 1, 1.5f };
    struct sample_params params = { .top_p = 1, .valid_tokens = VOCABULARY, .adjusts = &adjust, .adjust_count = 1 };
    attention_enqueue(toy->attention);
    for (int side = 0; side < SIDES; side++)
        rig->backends[side]->embed(rig->backends[side],
                                   &(struct embed_op){ toy->table.on[side], &token, 1, 1, toy->logits.on[side] });
    subject->sample(subject,
                    &(struct sample_op){ toy->logits.on[SUBJECT], 1, VOCABULARY, &params, toy->token.on[SUBJECT] });

    struct scored candidates[VOCABULARY];
    const int32_t *got = pair_download(rig, toy->token, SUBJECT);
    int32_t wanted = sample_token(&params, pair_download(rig, toy->logits, REFERENCE), candidates);
    if (*got != wanted)
        case_fail(rig, "a step sampled %d, not %d", *got, wanted);
    attention_expect(toy->attention);
}

/* Another thread may send a step in pieces, so graphs are counted only when this thread is `alone`. */
static void decode(struct rig *rig, bool alone)
{
    static const int contexts[] = { 0, 256, 1024, 8192 };
    static const struct op_spec block = { .heads = { 2, 1, 32, 32 }, .rotary = 32 };
    struct backend *subject = rig->backends[SUBJECT];
    struct toy toy = { attention_new(rig, &block, (struct case_params){ PAGE_POSITIONS }, 8192 + PAGE_POSITIONS) };
    toy.table = weights_new(rig, (struct matrix){ { ELEMENT_F32 }, WIDTH, VOCABULARY }, false, FEW_PANELS);
    toy.logits = pair_blank(rig, VOCABULARY * sizeof(float), false);
    toy.token = pair_blank(rig, sizeof(int32_t), false);
    for (int i = 0; i < WARM_UP_STEPS; i++) {
        prepare_step(rig, &toy);
        take_step(rig, &toy);
    }

    for (size_t i = 0; i < COUNT(contexts); i++) {
        if (contexts[i])
            attention_skip(toy.attention, 0, contexts[i]);
        for (int step = 0; step < (contexts[i] ? 2 : PAGE_POSITIONS); step++) {
            prepare_step(rig, &toy);
            struct cuda_counts before = cuda_counts(subject);
            take_step(rig, &toy);
            struct cuda_counts after = cuda_counts(subject);
            if (alone && (after.graphs != before.graphs || after.replays != before.replays + 1))
                case_fail(rig, "step %d after %d positions built %" PRIu64 " graphs and launched %" PRIu64, step,
                          contexts[i], after.graphs - before.graphs, after.replays - before.replays);
        }
    }
}

static void check_graph(struct rig *rig)
{
    decode(rig, true);
}

/* A step runs the operation four times, which is enough launches for a graph. */
static void expect_one_graph(struct rig *rig, struct op_spec spec)
{
    enum { CONTEXT = 100, STEPS = 7, STRIDE = 67 };
    struct backend *subject = rig->backends[SUBJECT];
    struct workload *load = memset(buffer(&rig->bench, 1, sizeof *load), 0, sizeof *load);
    load->backend = subject;
    load->spec = spec;
    load->rows = STEPS * STRIDE; /* for the pages of all the steps */
    load->context = CONTEXT;
    load->most_turns = 1;
    bool prepared = workload_prepare(load);
    subject->finish(subject);
    struct cuda_counts before = cuda_counts(subject);
    load->rows = 1;
    for (int step = 0; prepared && step < STEPS; step++, load->context += STRIDE) {
        for (int i = 0; i < 4; i++)
            workload_enqueue(load, 0);
        subject->finish(subject);
    }
    struct cuda_counts after = cuda_counts(subject);
    if (after.graphs != before.graphs + 1 || after.replays != before.replays + STEPS - 1)
        case_fail(rig, "%s built %" PRIu64 " graphs and launched %" PRIu64, spec.name, after.graphs - before.graphs,
                  after.replays - before.replays);
    workload_done(load);
}

static void check_mixer_graphs(struct rig *rig)
{
    struct heads indexed = { 2, 1, 8, 8, .index_dim = 8, .index_block = 4 };
    expect_one_graph(rig, (struct op_spec){ "select", SELECT, .heads = indexed, .index_heads = 2, .top_k = 5 });
    expect_one_graph(rig, (struct op_spec){ "sparse", ATTEND, .heads = indexed, .top_k = 5 });
    expect_one_graph(rig, (struct op_spec){ "latent", ATTEND, .heads = { 2, 1, 16, 8, .latent = true } });
    expect_one_graph(rig, (struct op_spec){ "delta", DELTA, .delta = { 1, 2, 8, 8, 4 } });
}

/* What is uploaded is borrowed only for the call, and a copy sees what came before it and not what comes after. */
static void check_copies(struct rig *rig)
{
    static const size_t sizes[] = { 1, 13, 4096, 65536, 65537, 700001, (9 << 20) + 3 };
    struct backend *subject = rig->backends[SUBJECT];
    for (size_t i = 0; i < COUNT(sizes); i++) {
        size_t size = sizes[i];
        const uint8_t *first = random_bytes(&rig->bench, size), *second = random_bytes(&rig->bench, size);
        uint8_t *lent = buffer(&rig->bench, size, 1);
        struct buffer_pair from = pair_blank(rig, size, i % 2), to = pair_blank(rig, size, false);
        subject->upload(subject, from.on[SUBJECT], memcpy(lent, first, size), size);
        subject->copy(subject, to.on[SUBJECT], from.on[SUBJECT], size);
        subject->upload(subject, from.on[SUBJECT], memcpy(lent, second, size), size);
        memset(lent, 0, size);
        expect_bytes(rig, "a copy", pair_download(rig, to, SUBJECT), first, size);
        expect_bytes(rig, "an upload", pair_download(rig, from, SUBJECT), second, size);
    }
}

/* A copy that was queued before a fence reads the old weights. */
static void check_fence(struct rig *rig)
{
    enum { SIZE = 40000 };
    struct backend *subject = rig->backends[SUBJECT];
    const uint8_t *first = random_bytes(&rig->bench, SIZE), *second = random_bytes(&rig->bench, SIZE);
    struct buffer_pair from = pair_blank(rig, SIZE, false), to = pair_blank(rig, SIZE, false);
    subject->upload(subject, from.on[SUBJECT], first, SIZE);
    subject->copy(subject, to.on[SUBJECT], from.on[SUBJECT], SIZE);
    subject->fence(subject);
    subject->upload_weights(subject, from.on[SUBJECT], second, SIZE);
    expect_bytes(rig, "the copy", pair_download(rig, to, SUBJECT), first, SIZE);
    expect_bytes(rig, "the weights", pair_download(rig, from, SUBJECT), second, SIZE);
}

/* More operations, and more bytes of graph inputs, than the queue holds at once. */
static void check_long_queue(struct rig *rig)
{
    static const size_t loads[][2] = { { 20000, 4 }, { 300, 60000 } };
    struct backend *subject = rig->backends[SUBJECT];
    for (size_t i = 0; i < COUNT(loads); i++) {
        size_t count = loads[i][0], size = loads[i][1];
        const uint8_t *bytes = random_bytes(&rig->bench, count * size);
        struct buffer_pair pair = pair_blank(rig, count * size, false);
        for (size_t at = 0; at < count * size; at += size)
            subject->upload(subject, devmem_at(pair.on[SUBJECT], at), bytes + at, size);
        expect_bytes(rig, "many uploads", pair_download(rig, pair, SUBJECT), bytes, count * size);
    }
}

struct uploader {
    pthread_t thread;
    struct backend *backend;
    const uint8_t *bytes;
    uint8_t *returned;
    size_t size;
    struct devmem *kept;
};

/* Uploads weights twice: to the thread's own memory, from which it downloads them, and to memory that the case
 * keeps. */
static void *copy_weights_twice(void *context)
{
    struct uploader *uploader = context;
    struct backend *backend = uploader->backend;
    struct devmem *own = backend->allocate(backend, uploader->size);
    if (!own)
        return NULL;
    backend->upload_weights(backend, own, uploader->bytes, uploader->size);
    backend->download_weights(backend, uploader->returned, own, uploader->size);
    backend->release(backend, own, uploader->size);
    backend->upload_weights(backend, uploader->kept, uploader->bytes, uploader->size);
    return NULL;
}

static void check_some_work(struct rig *rig)
{
    static const struct op_spec spec = { .matrices = { { { ELEMENT_BF16 }, 40, 96 } }, .normed = true };
    check_matmul(rig, &spec, (struct case_params){ 1, .exact = true });
    check_matmul(rig, &spec, (struct case_params){ 70, .exact = true });
}

/* Meanwhile this thread runs steps that repeat, so that graphs are being captured. */
static void check_weight_copies(struct rig *rig)
{
    struct backend *subject = rig->backends[SUBJECT];
    struct uploader uploaders[UPLOADERS];
    struct buffer_pair kept[UPLOADERS];
    for (size_t i = 0; i < UPLOADERS; i++) {
        size_t size = 1 + i * i * 30011;
        kept[i] = pair_blank(rig, size, false);
        uploaders[i] = (struct uploader){ .backend = subject, .size = size, .kept = kept[i].on[SUBJECT] };
        uploaders[i].bytes = random_bytes(&rig->bench, size);
        uploaders[i].returned = buffer(&rig->bench, size, 1);
    }
    subject->finish(subject); /* otherwise the weights might overtake the NaN fills */
    for (int i = 0; i < UPLOADERS; i++)
        if (pthread_create(&uploaders[i].thread, NULL, copy_weights_twice, &uploaders[i]) != 0)
            abort();
    decode(rig, false);
    for (int i = 0; i < UPLOADERS; i++) {
        pthread_join(uploaders[i].thread, NULL);
        expect_bytes(rig, "a retrieval", uploaders[i].returned, uploaders[i].bytes, uploaders[i].size);
        expect_bytes(rig, "an upload of weights", pair_download(rig, kept[i], SUBJECT), uploaders[i].bytes,
                     uploaders[i].size);
    }
}

static void check_restart(struct rig *rig)
{
    struct backend_error error;
    for (int i = 0; i < 2; i++) {
        rig->backends[SUBJECT]->stop(rig->backends[SUBJECT]);
        if (!rig->backends[SUBJECT]->start(rig->backends[SUBJECT], &error))
            rig_abort(rig, error.text);
    }
    check_some_work(rig);
    check_graph(rig);
}

static void check_out_of_memory(struct rig *rig)
{
    struct backend *subject = rig->backends[SUBJECT];
    size_t size = subject->memory(subject).total + (1 << 20);
    check_some_work(rig);
    struct devmem *memory = subject->allocate(subject, size);
    if (memory) {
        case_fail(rig, "it gave %zu bytes, which is more than the card has", size);
        subject->release(subject, memory, size);
    }
    check_some_work(rig);
}

void queue_cases(struct rig *rig)
{
    static const struct {
        const char *name;
        void (*check)(struct rig *rig);
    } cases[] = { { "graph", check_graph },
                  { "mixer-graphs", check_mixer_graphs },
                  { "copies", check_copies },
                  { "long", check_long_queue },
                  { "weight-copies", check_weight_copies },
                  { "restart", check_restart },
                  { "no-room", check_out_of_memory },
                  { "fence", check_fence } };
    for (size_t i = 0; i < COUNT(cases) && rig_has_gpu(rig); i++) {
        if (!case_begin(rig, "queue/%s", cases[i].name))
            continue;
        cases[i].check(rig);
        case_end(rig);
    }
}
