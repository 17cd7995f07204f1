#include "tests/cuda-report/stand_ins.h"

#include "tests/unit/random.h"

#include "checkpoint/source.h"
#include "kernels/cpu/cpu.h"

static struct devmem *allocate(UNUSED struct backend *backend, size_t size)
{
    return xcalloc(1, size);
}

static void release(UNUSED struct backend *backend, struct devmem *memory, UNUSED size_t size)
{
    free(memory);
}

static void upload(UNUSED struct backend *backend, UNUSED struct devmem *to, UNUSED const void *from,
                   UNUSED size_t size)
{
}

static void download(UNUSED struct backend *backend, UNUSED void *to, UNUSED struct devmem *from, UNUSED size_t size)
{
}

static void copy(UNUSED struct backend *backend, UNUSED struct devmem *to, UNUSED struct devmem *from,
                 UNUSED size_t size)
{
}

// clang-format off
#define EACH_OPERATION(X) X(embed) X(gather) X(normalize) X(elementwise) X(dot) X(matmul) X(head_matmul) X(select) \
    X(attend) X(conv) X(scan) X(delta) X(mlp) X(route) X(experts)
#define DEFINE_SKIP(name) static void skip_##name(UNUSED struct backend *backend, UNUSED const struct name##_op *op) {}
#define SET_SKIP(name) cpu->name = skip_##name;
EACH_OPERATION(DEFINE_SKIP)
// clang-format on

struct backend *stand_in_cpu(void)
{
    struct backend *cpu = cpu_open("portable", 1);
    cpu->allocate = allocate;
    cpu->release = release;
    cpu->upload = cpu->upload_weights = upload;
    cpu->download = download;
    cpu->copy = copy;
    EACH_OPERATION(SET_SKIP)
    return cpu;
}

static struct backend beneath[2]; /* the tables that stand_in_router() found: the GPU's and the CPU's */

/* The engine asks for choices straight after routing, or not at all. `rows` have been routed and not yet asked for. */
static struct {
    int rows, experts, active;
    uint64_t seed;
} router = { .seed = 1 };

static void route(struct backend *backend, const struct route_op *op)
{
    beneath[backend_is_host(backend)].route(backend, op);
    router.rows += op->input.rows;
    router.experts = op->router.rows;
    router.active = op->routing.active;
}

static void experts(struct backend *backend, const struct experts_op *op)
{
    beneath[backend_is_host(backend)].experts(backend, op);
    router.rows = 0;
}

static void choose(struct choice *row)
{
    bool taken[MAX_EXPERTS] = { 0 };
    for (int count = 0; count < router.active;) {
        int32_t expert = (int32_t)random_below(&router.seed, router.experts);
        if (!taken[expert])
            row[count++].expert = expert;
        taken[expert] = true;
    }
}

static void download_choices(struct backend *backend, void *to, struct devmem *from, size_t size)
{
    beneath[backend_is_host(backend)].download(backend, to, from, size);
    for (struct choice *row = to; router.rows && (char *)row < (char *)to + size; row += router.active, router.rows--)
        choose(row);
}

void stand_in_router(struct backend *backend)
{
    beneath[backend_is_host(backend)] = *backend;
    backend->route = route;
    backend->experts = experts;
    backend->download = download_choices;
}

/* The linker sends the loader's calls to these two (see report.mk), so no matrix is read from its file. */
void *skip_pack(const struct source *source, struct staging *staging, struct err *err) __asm__("__wrap_source_pack");
void skip_prefetch(const struct source *source) __asm__("__wrap_source_prefetch");

/* The loader checks the start of some matrices for zeros, and reads no further. */
void *skip_pack(UNUSED const struct source *source, UNUSED struct staging *staging, UNUSED struct err *err)
{
    static char nonzero[1 << 20] = { 1 };
    return nonzero;
}

void skip_prefetch(UNUSED const struct source *source)
{
}
