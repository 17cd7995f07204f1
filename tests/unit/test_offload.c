/* What crosses the PCIe link for a prompt, with MiMo's shapes on a card of 24 GB and its other experts in RAM. The real
 * engine runs on backends that compute nothing and count what they are asked for. The router favours no expert. */
#include "tests/unit/support.h"

#include "engine/long_pass.h"

enum {
    LAYERS = 48,
    EXPERTS = 128,
    ACTIVE = 8,
    HIDDEN = 4096,
    INNER = 2048,
    VOCABULARY = 152576,
};

/* What the desktop and CUDA's context leave of the card. */
static const uint64_t VRAM_BYTES = UINT64_C(22) << 30;

static const int32_t TOKENS[2 * LONG_PASS_ROWS];

static const struct miss_rates DESKTOP = { .computed = 55e9, .copied = 20e9, .macs = 0.8e12 };

static struct rig {
    struct backend gpu, cpu;
    struct memory_budget vram, ram;
    struct account account, host;
    struct host_cache *host_cache;
    struct offloaded_model *offloaded;
    struct model model;
    struct weight weights[4 + 5 * LAYERS];
    struct block blocks[2 * LAYERS];
    struct expert experts[EXPERTS];
    struct engine *engine;
    struct state_pool *pool;
    uint64_t seed;
} rig;

static struct counts {
    _Atomic uint64_t link_bytes, copied_bytes;
    uint64_t waits, cpu_rows;
} counts;

/* Every allocation but the CPU's scratch has this address, and is never read or written. */
static char nowhere;

static struct devmem *allocate_nothing(UNUSED struct backend *backend, UNUSED size_t size)
{
    return (struct devmem *)&nowhere;
}

static struct devmem *allocate_scratch(UNUSED struct backend *backend, size_t size)
{
    return xcalloc(1, size);
}

static void release(UNUSED struct backend *backend, struct devmem *memory, UNUSED size_t size)
{
    if (memory != (struct devmem *)&nowhere)
        free(memory);
}

static void upload(UNUSED struct backend *backend, UNUSED struct devmem *to, UNUSED const void *from, size_t size)
{
    counts.link_bytes += size;
}

static void upload_weights(struct backend *backend, struct devmem *to, const void *from, size_t size)
{
    upload(backend, to, from, size);
    counts.copied_bytes += size;
}

static void download_weights(UNUSED struct backend *backend, UNUSED void *to, UNUSED struct devmem *from, size_t size)
{
    counts.link_bytes += size;
}

/* A small download is of the router's choices, which are drawn here. The input of a prompt's experts is larger. */
static void download(struct backend *backend, void *to, struct devmem *from, size_t size)
{
    download_weights(backend, to, from, size);
    counts.waits++;
    if (size > sizeof(struct choice[LONG_PASS_ROWS][ACTIVE]))
        return;
    for (struct choice *row = to; row < (struct choice *)((char *)to + size); row += ACTIVE) {
        size_t first = random_below(&rig.seed, EXPERTS), odd = 1 + 2 * random_below(&rig.seed, EXPERTS / 2);
        for (int i = 0; i < ACTIVE; i++)
            row[i].expert = (int32_t)((first + i * odd) % EXPERTS);
    }
}

static void copy(UNUSED struct backend *backend, UNUSED struct devmem *to, UNUSED struct devmem *from,
                 UNUSED size_t size)
{
}

static void finish(UNUSED struct backend *backend)
{
    counts.waits++;
}

static size_t page_bytes(UNUSED const struct backend *backend, const struct heads *heads)
{
    return sizeof(uint16_t) * PAGE_POSITIONS * heads->n_kv_heads * (heads->head_dim + heads->v_head_dim);
}

static void embed(UNUSED struct backend *backend, const struct embed_op *op)
{
    assert_in_range(op->rows, 1, BATCH_MAX_ROWS);
}

static void matmul(UNUSED struct backend *backend, const struct matmul_op *op)
{
    assert_in_range(op->input.rows, 1, BATCH_MAX_ROWS);
}

static void attend(UNUSED struct backend *backend, UNUSED const struct attend_op *op)
{
}

static void route(UNUSED struct backend *backend, const struct route_op *op)
{
    assert_in_range(op->input.rows, 1, BATCH_MAX_ROWS);
}

static void experts(UNUSED struct backend *backend, const struct experts_op *op)
{
    assert_in_range(op->input.rows, 1, BATCH_MAX_ROWS);
}

static void mlp(struct backend *backend, const struct mlp_op *op)
{
    counts.cpu_rows += backend == &rig.cpu ? op->input.rows : 0;
}

static struct linear add_matrix(struct encoding encoding, int rows, int cols)
{
    rig.weights[rig.model.weight_count].source = (struct source){ NULL, encoding, rows, cols };
    return (struct linear){ rig.model.weight_count++ };
}

/* The embedding table stays in RAM, so it has a single row here. */
static void describe(void)
{
    const struct encoding bf16 = { ELEMENT_BF16 }, fp8 = { ELEMENT_E4M3, ELEMENT_F32, 128 },
                          mxfp4 = { ELEMENT_E2M1, ELEMENT_E8M0, 32 };
    rig.model = (struct model){ "mimo", HIDDEN, VOCABULARY, .blocks = rig.blocks, .block_count = COUNT(rig.blocks) };
    rig.model.weights = rig.weights;
    rig.model.weight_count = 1;
    rig.model.embedding = add_matrix(bf16, 1, HIDDEN).matrix;
    rig.model.head = add_matrix(bf16, VOCABULARY, HIDDEN);
    for (struct expert *expert = rig.experts; expert < rig.experts + EXPERTS; expert++) {
        expert->matrices[GATE] = expert->matrices[UP] = (struct source){ NULL, mxfp4, INNER, HIDDEN };
        expert->matrices[DOWN] = (struct source){ NULL, mxfp4, HIDDEN, INNER };
    }
    for (size_t layer = 0; layer < LAYERS; layer++) {
        bool full = layer % 6 == 5 || layer == 0;
        struct attention attention = { { 64, full ? 4 : 8, 192, 128 }, .window = full ? 0 : 128 };
        attention.q = add_matrix(fp8, 64 * 192, HIDDEN);
        attention.k = add_matrix(fp8, attention.heads.n_kv_heads * 192, HIDDEN);
        attention.v = add_matrix(fp8, attention.heads.n_kv_heads * 128, HIDDEN);
        attention.out = add_matrix(bf16, HIDDEN, 64 * 128);
        rig.blocks[2 * layer] = (struct block){ .mixer = MIXER_ATTENTION, .attention = attention };
        struct block *second = &rig.blocks[2 * layer + 1];
        if (layer == 0) {
            *second = (struct block){ .mixer = MIXER_MLP, .mlp = { .intermediate_size = 16384 } };
            second->mlp.up = add_matrix(fp8, 3 * 16384, HIDDEN);
        } else {
            *second = (struct block){ .mixer = MIXER_MOE, .moe = { EXPERTS, INNER, HIDDEN, .experts = rig.experts } };
            second->moe.routing.active = ACTIVE;
            second->moe.router = add_matrix(bf16, EXPERTS, HIDDEN);
        }
    }
}

static void fill_host_cache(void)
{
    size_t places = weights_offload_slots(&rig.model);
    rig.host_cache = host_cache_new(&rig.ram);
    rig.offloaded = offloaded_model_new(rig.host_cache, places);
    for (size_t place = 1; place < places; place++)
        host_copy_release(offloaded_model_reserve(rig.offloaded, place, 1, false), true);
}

static void run(struct pass *pass)
{
    struct err err;
    enum pass_status status = PASS_GOING;
    while (status <= PASS_WAITING)
        status = pass_advance(pass, &err);
    assert_int_equal(status, PASS_FINISHED);
}

/* Reads a prompt in one ordinary pass, and leaves what that took in `counts`. */
static void read_prompt(int count)
{
    struct sequence *sequence = sequence_new(rig.pool);
    struct pass *pass;
    struct err err;
    assert_ok(pass_new(rig.engine, BATCH_MAX_ROWS, &pass, &err), err);
    assert_ok(sequence_reserve(sequence, count, &err), err);
    counts = (struct counts){ 0 };
    struct batch_entry entry = { sequence, TOKENS, count };
    pass_begin(pass, &entry, 1);
    run(pass);
    pass_free(pass);
    sequence_free(sequence);
}

/* Loads the model, and fills its expert slots with a first prompt. */
static void open_rig(struct miss_rates rates)
{
    rig = (struct rig){ .cpu = { .allocate = allocate_nothing, .release = release, .mlp = mlp }, .seed = 1 };
    rig.gpu = (struct backend){
        .slice_macs = UINT64_C(200000000000),
        .allocate = allocate_nothing,
        .release = release,
        .upload = upload,
        .download = download,
        .copy = copy,
        .page_bytes = page_bytes,
        .embed = embed,
        .matmul = matmul,
        .attend = attend,
        .mlp = mlp,
        .route = route,
        .experts = experts,
        .upload_weights = upload_weights,
        .download_weights = download_weights,
        .finish = finish,
        .granule = 2 << 20,
    };
    rig.vram = (struct memory_budget){ &rig.gpu, VRAM_BYTES };
    rig.ram = (struct memory_budget){ &rig.cpu, UINT64_MAX };
    rig.account.budget = &rig.vram;
    rig.host.budget = &rig.ram;
    describe();
    fill_host_cache();
    rig.cpu.allocate = allocate_scratch;
    struct placement placement = { &rig.account, VRAM_BYTES - budget_headroom(VRAM_BYTES), rig.offloaded, &rig.host,
                                   rates };
    struct err err;
    assert_ok(engine_load(&rig.model, &placement, NULL, &rig.engine, &err), err);
    rig.pool = state_pool_new(&rig.model, &rig.account);
    read_prompt(BATCH_MAX_ROWS);
}

static void close_rig(void)
{
    state_pool_free(rig.pool);
    engine_free(rig.engine);
    offloaded_model_free(rig.offloaded);
    host_cache_free(rig.host_cache);
    assert_int_equal(rig.vram.used + rig.ram.used, 0);
}

static uint64_t missing_bytes(void)
{
    return engine_experts(rig.engine).bytes.max - engine_experts(rig.engine).room;
}

static void print_counts(const char *what)
{
    print_message("%s: %.2f GB over the link, %lu waits, %lu rows on the CPU\n", what, (double)counts.link_bytes / 1e9,
                  counts.waits, counts.cpu_rows);
}

TEST(the_cpu_computes_what_a_chat_turn_misses)
{
    open_rig(DESKTOP);
    uint64_t misses = engine_experts(rig.engine).misses;
    read_prompt(32);
    print_counts("32 tokens");
    assert_in_range(counts.link_bytes, 0, 5e9);
    assert_in_range(counts.cpu_rows, (engine_experts(rig.engine).misses - misses) * 9 / 10, UINT64_MAX);
    close_rig();
}

TEST(a_cpu_that_is_slower_than_the_link_computes_nothing)
{
    open_rig((struct miss_rates){ .computed = 15e9, .copied = 20e9, .macs = 0.8e12 });
    read_prompt(32);
    print_counts("32 tokens, all copied");
    assert_int_equal(counts.cpu_rows, 0);
    close_rig();
}

/* The experts of a batch of 256 tokens have 16 rows on average, which take this CPU about as long as a copy does. */
TEST(the_experts_with_most_rows_are_copied_and_the_cpu_computes_the_rest)
{
    open_rig(DESKTOP);
    uint64_t misses = engine_experts(rig.engine).misses;
    read_prompt(256);
    print_counts("256 tokens");
    double copied = (double)counts.copied_bytes / (double)missing_bytes();
    double computed = (double)counts.cpu_rows / (double)(engine_experts(rig.engine).misses - misses);
    assert_true(copied > 0.25 && copied < 0.75);
    assert_true(computed > 0.25 && computed < 0.95 - copied);
    close_rig();
}

TEST(a_long_pass_copies_each_missing_expert_once_and_returns_its_memory)
{
    open_rig((struct miss_rates){ .copied = 20e9 });
    read_prompt(BATCH_MAX_ROWS);
    print_counts("512 tokens, all copied");
    uint64_t room = engine_experts(rig.engine).room;
    struct batch_entry entry = { sequence_new(rig.pool), TOKENS, COUNT(TOKENS) };
    counts = (struct counts){ 0 };
    struct pass *pass = long_pass_begin(rig.engine, &entry);
    assert_int_equal(entry.count, LONG_PASS_ROWS);
    assert_true(budget_unused(&rig.vram) >= budget_headroom(VRAM_BYTES) / 2);
    run(pass);
    print_counts("4,096 tokens");
    assert_in_range(counts.copied_bytes, 1, missing_bytes());
    assert_in_range(counts.link_bytes / LONG_PASS_ROWS, 1, 16 << 20);

    long_pass_end(pass);
    struct footprint kept = sequence_footprint(layer_range_from(&rig.model, 0), &rig.gpu);
    assert_in_range(state_pool_bytes(rig.pool), 1, kept.per_token * LONG_PASS_ROWS + kept.per_sequence);
    assert_in_range(room - engine_experts(rig.engine).room, 0, state_pool_bytes(rig.pool) + (100 << 20));
    sequence_free(entry.sequence);
    close_rig();
}

TEST(a_long_pass_takes_fewer_rows_or_none_when_few_experts_can_give_way)
{
    open_rig(DESKTOP);
    int rows[3];
    for (size_t i = 0; i < COUNT(rows); i++) {
        uint64_t spare = (UINT64_C(3) << 30) >> 2 * i;
        while (engine_resize(rig.engine, engine_experts(rig.engine).bytes.min + spare))
            continue;
        rig.vram.limit = rig.vram.used + budget_headroom(rig.vram.used);
        uint64_t room = engine_experts(rig.engine).room, used = rig.vram.used;
        struct batch_entry entry = { sequence_new(rig.pool), TOKENS, COUNT(TOKENS) };
        struct pass *pass = long_pass_begin(rig.engine, &entry);
        rows[i] = pass ? entry.count : 0;
        assert_in_range(room - engine_experts(rig.engine).room, 0, spare / 2 + (100 << 20));
        if (pass)
            long_pass_end(pass);
        assert_int_equal(state_pool_bytes(rig.pool), 0);
        assert_in_range(rig.vram.used, used - (100 << 20), used);
        sequence_free(entry.sequence);
    }
    assert_int_equal(rows[0], LONG_PASS_ROWS);
    assert_in_range(rows[1], 2 * BATCH_MAX_ROWS, LONG_PASS_ROWS - BATCH_MAX_ROWS);
    assert_int_equal(rows[2], 0);
    close_rig();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_cpu_computes_what_a_chat_turn_misses),
        cmocka_unit_test(a_cpu_that_is_slower_than_the_link_computes_nothing),
        cmocka_unit_test(the_experts_with_most_rows_are_copied_and_the_cpu_computes_the_rest),
        cmocka_unit_test(a_long_pass_copies_each_missing_expert_once_and_returns_its_memory),
        cmocka_unit_test(a_long_pass_takes_fewer_rows_or_none_when_few_experts_can_give_way),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
