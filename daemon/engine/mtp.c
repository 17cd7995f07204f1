/* The main model's hidden states wait in a queue. A head catches up on them in the same pass that drafts a token, or
 * earlier if the queue is full. */
#include "engine/mtp.h"

#include "engine/internal.h"

enum { QUEUE_ROWS = SHORT_PASS_ROWS, PLACES = QUEUE_ROWS + MAX_MTP_HEADS };

struct mtp_head {
    struct engine *engine;
    struct pass *pass;
    struct state_pool *pool;
    struct sequence *sequence;
};

struct mtp {
    struct engine *target;
    struct account *account;
    struct mtp_head mtp_heads[MAX_MTP_HEADS];
    int count;
    struct allocation memory;
    struct devmem *states, *halves, *pairs; /* `states` has PLACES rows, and the others 2 * QUEUE_ROWS each */
    int32_t next[PLACES];
    int first, end; /* the range of positions in the queue; draft tokens may follow `end` */
};

bool mtp_suits(const struct engine *target)
{
    return target->model->mtp_head_count > 0 && !target->cpu_part &&
           target->weights->expert_capacity == target->expert_bytes.max;
}

static size_t rows_bytes(const struct model *model, int rows)
{
    return (size_t)rows * model->hidden_size * sizeof(float);
}

uint64_t mtp_bytes(const struct model *model)
{
    uint64_t bytes = rows_bytes(model, PLACES + 4 * QUEUE_ROWS);
    for (int i = 0; i < model->mtp_head_count; i++)
        bytes += engine_bytes(layer_range_from(model->mtp_heads[i], 0)).max + STATE_SLAB_BYTES;
    return bytes;
}

int mtp_begin(struct engine *target, struct account *account, struct mtp **ret, struct err *err)
{
    const struct model *model = target->model;
    AUTO(mtp) *mtp = xcalloc(1, sizeof *mtp);
    *mtp = (struct mtp){ target, account, .count = model->mtp_head_count };
    if (account_allocate(account, rows_bytes(model, PLACES + 4 * QUEUE_ROWS), "drafts", &mtp->memory, err) < 0)
        return -1;
    mtp->halves = mtp->memory.at;
    mtp->pairs = devmem_at(mtp->halves, rows_bytes(model, 2 * QUEUE_ROWS));
    mtp->states = devmem_at(mtp->pairs, rows_bytes(model, 2 * QUEUE_ROWS));
    for (int i = 0; i < mtp->count; i++) {
        struct mtp_head *mtp_head = &mtp->mtp_heads[i];
        struct placement whole = { account, UINT64_MAX };
        if (engine_begin(layer_range_from(model->mtp_heads[i], 0), &whole, NULL, &mtp_head->engine, err) < 0 ||
            pass_new(mtp_head->engine, QUEUE_ROWS, &mtp_head->pass, err) < 0)
            return -1;
        mtp_head->pool = state_pool_new(model->mtp_heads[i], account);
        mtp_head->sequence = sequence_new(mtp_head->pool);
    }
    *ret = TAKE(mtp);
    return 0;
}

int mtp_await(struct mtp *mtp, int ms, struct err *err)
{
    int status = 1;
    for (int i = 0; i < mtp->count && status > 0; i++)
        status = weights_await(mtp->mtp_heads[i].engine->weights, ms, err);
    return status;
}

void mtp_free(struct mtp *mtp)
{
    if (!mtp)
        return;
    for (struct mtp_head *mtp_head = mtp->mtp_heads; mtp_head < mtp->mtp_heads + mtp->count; mtp_head++) {
        sequence_free(mtp_head->sequence);
        state_pool_free(mtp_head->pool);
        pass_free(mtp_head->pass);
        engine_free(mtp_head->engine);
    }
    account_release(mtp->account, &mtp->memory);
    free(mtp);
}

void mtp_forget(struct mtp *mtp)
{
    for (struct mtp_head *mtp_head = mtp->mtp_heads; mtp->end && mtp_head < mtp->mtp_heads + mtp->count; mtp_head++) {
        sequence_free(mtp_head->sequence);
        mtp_head->sequence = sequence_new(mtp_head->pool);
    }
    mtp->first = mtp->end = 0;
}

static struct devmem *state_at(const struct mtp *mtp, int position)
{
    return devmem_at(mtp->states, rows_bytes(mtp->target->model, position - mtp->first));
}

static void normalize(const struct engine *engine, struct rms_norm norm, struct devmem *x, int rows, struct devmem *out)
{
    struct normalize_op op = { x, out, rows, engine->model->hidden_size, weights_norm(engine->weights, norm) };
    engine->backend->normalize(engine->backend, &op);
}

static void join(const struct mtp *mtp, const struct mtp_head *mtp_head, const struct batch_entry *entry)
{
    const struct engine *target = mtp->target, *own = mtp_head->engine;
    const struct mtp_input *mtp_input = &own->model->mtp_input;
    struct backend *backend = own->backend;
    int rows = entry->count;
    struct matrix table = weights_matrix(target->weights, (struct linear){ target->model->embedding });
    backend->embed(backend,
                   &(struct embed_op){ table, entry->tokens, rows, target->model->embedding_scale, mtp->halves });
    normalize(own, mtp_input->embedding_norm, mtp->halves, rows, mtp->halves);
    normalize(own, mtp_input->hidden_norm, state_at(mtp, entry->sequence->length), rows,
              devmem_at(mtp->halves, rows_bytes(own->model, rows)));

    int32_t picks[2 * QUEUE_ROWS];
    for (int i = 0; i < 2 * rows; i++)
        picks[i] = i / 2 + i % 2 * rows;
    backend->gather(backend, &(struct gather_op){ mtp->halves, mtp->pairs, picks, 2 * rows, own->model->hidden_size });
    engine_matmul(own, (struct input){ mtp->pairs, rows, own->workspace }, mtp_input->projection, mtp_head->pass->x, 1);
}

/* Runs the head at `index` up to position `end`. */
static bool run(struct mtp *mtp, int index, int end)
{
    struct mtp_head *mtp_head = &mtp->mtp_heads[index];
    int from = mtp_head->sequence->length;
    struct batch_entry entry = { mtp_head->sequence, &mtp->next[from - mtp->first + index], end - from };
    struct err ignored; /* the main model's next pass reports a device that has failed */
    if (entry.count <= 0)
        return true;
    if (sequence_reserve(entry.sequence, entry.count, &ignored) < 0)
        return false;
    join(mtp, mtp_head, &entry);
    pass_begin(mtp_head->pass, &entry, 1);
    enum pass_status status = PASS_GOING;
    while (status <= PASS_WAITING)
        status = pass_advance(mtp_head->pass, &ignored);
    return status == PASS_FINISHED;
}

/* The position from which the inputs of the head at `index` depend on draft tokens. */
static int settled(const struct mtp *mtp, int index)
{
    return MAX(mtp->end - index, 0);
}

static void drain(struct mtp *mtp)
{
    for (int i = 0; i < mtp->count; i++) {
        if (!run(mtp, i, settled(mtp, i))) {
            mtp_forget(mtp);
            return;
        }
    }
    int first = settled(mtp, mtp->count - 1), left = mtp->end - first;
    struct backend *backend = mtp->target->backend;
    if (left > 0)
        backend->copy(backend, mtp->states, state_at(mtp, first), rows_bytes(mtp->target->model, left));
    memmove(mtp->next, &mtp->next[first - mtp->first], left * sizeof *mtp->next);
    mtp->first = first;
}

void mtp_follow(struct mtp *mtp, const struct pass *pass, int first, int count, const int32_t *next)
{
    const struct model *model = mtp->target->model;
    for (int i = 0; i < mtp->count; i++) {
        struct sequence *sequence = mtp->mtp_heads[i].sequence;
        sequence_rewind(sequence, MIN(sequence->length, settled(mtp, i)));
    }
    for (int done = 0, rows; done < count; done += rows) {
        if (mtp->end - mtp->first == QUEUE_ROWS)
            drain(mtp);
        rows = MIN(count - done, QUEUE_ROWS - (mtp->end - mtp->first));
        normalize(mtp->target, model->norm, devmem_at(pass->x, rows_bytes(model, first + done)), rows,
                  state_at(mtp, mtp->end));
        memcpy(&mtp->next[mtp->end - mtp->first], next + done, rows * sizeof *next);
        mtp->end += rows;
    }
}

const float *mtp_predict(struct mtp *mtp, const int32_t *drafts, int count)
{
    bool chain = mtp->target->model->mtp_recurrent;
    int index = chain ? 0 : count, end = chain ? mtp->end + count : mtp->end;
    if (count > 0)
        mtp->next[mtp->end - mtp->first + count - 1] = drafts[count - 1];
    if (!run(mtp, index, end)) {
        mtp_forget(mtp);
        return NULL;
    }
    const struct mtp_head *mtp_head = &mtp->mtp_heads[index];
    const struct model *model = mtp_head->engine->model;
    struct devmem *last = devmem_at(mtp_head->pass->x, rows_bytes(model, mtp_head->pass->rows - 1));
    normalize(mtp_head->engine, model->norm, last, 1, state_at(mtp, end));
    engine_predict(mtp->target, state_at(mtp, end), 1, (struct norm){ 0 });
    return engine_logits(mtp->target, 0);
}
