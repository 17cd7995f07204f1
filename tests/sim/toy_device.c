/* Stands in for residency/device.c. A row of any activation is one cell. */
#include "tests/sim/toy.h"

#include "residency/device.h"
#include "tests/sim/world.h"

struct cell {
    uint32_t token, sum;
};

struct toy_device toy_device;

static struct cell *cells(struct devmem *memory)
{
    return (struct cell *)memory;
}

static uint32_t *words(struct devmem *memory)
{
    return (uint32_t *)memory;
}

static void close_device(struct backend *backend)
{
    (void)backend;
}

static struct devmem *allocate(struct backend *backend, size_t size)
{
    (void)backend;
    if (world_faults())
        return NULL;
    toy_device.allocated += size;
    assert_true(toy_device.allocated <= toy_device.budget);
    return malloc(size);
}

static void release(struct backend *backend, struct devmem *memory, size_t size)
{
    (void)backend;
    toy_device.allocated -= size;
    free(memory);
}

static void upload(struct backend *backend, struct devmem *to, const void *from, size_t size)
{
    (void)backend;
    memcpy(to, from, size);
}

static void download(struct backend *backend, void *to, struct devmem *from, size_t size)
{
    upload(backend, to, from, size);
}

/* Pages, states and experts hold nothing past their first words. A slice's choices of experts are copied whole. */
static void copy(struct backend *backend, struct devmem *to, struct devmem *from, size_t size)
{
    upload(backend, to, from,
           size <= sizeof(struct choice[BATCH_MAX_ROWS][2]) ? size : PAGE_POSITIONS * sizeof(uint32_t));
}

static size_t page_bytes(const struct backend *backend, const struct heads *heads)
{
    (void)backend, (void)heads;
    return TOY_PAGE_BYTES;
}

static size_t scan_bytes(const struct backend *backend, const struct scan_shape *shape)
{
    (void)shape;
    return page_bytes(backend, NULL);
}

/* Only the slices of one pass are embedded at the same time. */
static void embed(struct backend *backend, const struct embed_op *op)
{
    (void)backend;
    assert_in_range(op->rows, 1, BATCH_MAX_ROWS);
    toy_device.later_slices += toy_device.embedded_at == world.now;
    toy_device.embedded_at = world.now;
    for (int row = 0; row < op->rows; row++)
        cells(op->out)[row] = (struct cell){ op->tokens[row] };
}

static void gather(struct backend *backend, const struct gather_op *op)
{
    (void)backend;
    for (int row = 0; row < op->rows; row++)
        cells(op->out)[row] = cells(op->x)[op->picks[row]];
}

/* Knows only what a toy with parallel branches needs: clearing rows, and adding them. */
static void elementwise(struct backend *backend, const struct elementwise_op *op)
{
    (void)backend;
    assert_true(op->unary == UNARY_IDENTITY && !op->y.at && op->add == (op->x.at != NULL));
    for (int row = 0; row < op->rows; row++)
        cells(op->out.at)[row].sum = op->add ? cells(op->out.at)[row].sum + cells(op->x.at)[row].sum : 0;
}

static void matmul(struct backend *backend, const struct matmul_op *op)
{
    (void)backend;
    world.now += toy_device.row_ns * op->input.rows;
    for (int row = 0; row < op->input.rows; row++) {
        struct cell in = cells(op->input.x)[row];
        if (op->matrices[0].rows == TOY_VOCABULARY)
            for (uint32_t i = 0; i < TOY_VOCABULARY; i++)
                ((float *)op->outs[0])[row * TOY_VOCABULARY + i] = i == in.sum % TOY_VOCABULARY ? 9 : 0;
        else if (op->add)
            cells(op->outs[0])[row].sum += in.sum;
        else
            cells(op->outs[0])[row] = in;
    }
}

static uint32_t weighed(const struct span *span, int at)
{
    return (at + 1) * words(span->pages[at / PAGE_POSITIONS])[at % PAGE_POSITIONS];
}

static void attend(struct backend *backend, const struct attend_op *op)
{
    (void)backend;
    int row = 0, window = op->window ?: INT_MAX;
    for (const struct span *span = op->spans; span < op->spans + op->span_count; span++) {
        uint32_t sum = 0;
        for (int at = MAX(span->position + 1 - window, 0); at < span->position; at++)
            sum += weighed(span, at);
        for (int at = span->position; at < span->position + span->rows; at++, row++) {
            words(span->pages[at / PAGE_POSITIONS])[at % PAGE_POSITIONS] = cells(op->q)[row].token;
            cells(op->out)[row].sum = sum += weighed(span, at);
            sum -= at + 1 >= window ? weighed(span, at + 1 - window) : 0;
        }
    }
}

static void scan(struct backend *backend, const struct scan_op *op)
{
    (void)backend;
    int row = 0;
    for (const struct segment *segment = op->segments; segment < op->segments + op->segment_count; segment++) {
        uint32_t state = segment->from ? *words(segment->from) : 0;
        for (int end = row + segment->rows; row < end; row++)
            cells(op->out)[row].sum = state = state * 31 + cells(op->x)[row].token;
        *words(segment->to) = state;
    }
}

static void route(struct backend *backend, const struct route_op *op)
{
    (void)backend;
    for (int i = 0; i < op->input.rows * 2; i++)
        ((struct choice *)op->choices)[i].expert =
            toy_choice((int32_t)cells(op->input.x)[i / 2].token, i % 2, op->routing.groups);
}

static void experts(struct backend *backend, const struct experts_op *op)
{
    (void)backend;
    for (int i = 0; i < op->input.rows * 2; i++) {
        struct devmem *expert = ((struct devmem **)op->table)[((struct choice *)op->choices)[i].expert];
        if (expert)
            words(op->results)[i] = *words(expert);
        if (op->out)
            cells(op->out)[i / 2].sum += words(op->results)[i];
    }
}

int device_open(const struct device_options *options, struct devices *ret, struct err *err)
{
    static struct backend backend = {
        .device = "toy",
        .kernels = "toy",
        .threads = 1,
        .slice_macs = 100000,
        .close = close_device,
        .allocate = allocate,
        .release = release,
        .upload = upload,
        .download = download,
        .copy = copy,
        .page_bytes = page_bytes,
        .scan_bytes = scan_bytes,
        .embed = embed,
        .gather = gather,
        .elementwise = elementwise,
        .matmul = matmul,
        .attend = attend,
        .scan = scan,
        .route = route,
        .experts = experts,
        .upload_weights = upload,
    };
    (void)err;
    ret->ram.backend = &backend;
    ret->ram.limit = options->ram_budget;
    ret->ram.follows_system = options->ram_budget == 0;
    toy_device.budget = options->ram_budget ?: toy_system.total;
    ret->vram.backend = toy_gpu.total ? toy_gpu_open(&backend) : NULL;
    return 0;
}

/* The toy GPU is there from the start or never, so these two are not called. */
struct opened_gpu device_open_gpu(void)
{
    abort();
}

void device_take_gpu(struct devices *devices, const struct opened_gpu *gpu)
{
    (void)devices, (void)gpu;
    abort();
}
