#include "checkpoint/source.h"

#include "base/file.h"

#include <inttypes.h>

static int wrong_shape(const struct tensor *tensor, int rank, const int *shape, struct err *err)
{
    AUTO_BUF struct buf has = { 0 };
    AUTO_BUF struct buf wanted = { 0 };
    for (int i = 0; i < tensor->rank; i++)
        buf_format(&has, "%s%" PRId64, i ? ", " : "", tensor->shape[i]);
    for (int i = 0; i < rank; i++)
        buf_format(&wanted, "%s%d", i ? ", " : "", shape[i]);
    return err_set(err, ERR_BAD_CHECKPOINT, "%s: tensor %s has the shape [%s], but config.json calls for [%s]",
                   tensor->file, tensor->name, buf_str(&has).at, buf_str(&wanted).at);
}

int source_find(const struct checkpoint *checkpoint, const char *name, int rank, const int *shape, struct source *ret,
                struct err *err)
{
    const struct tensor *tensor = checkpoint_find(checkpoint, name);
    if (!tensor)
        return err_set(err, ERR_BAD_CHECKPOINT, "the weights lack the tensor %s, which config.json calls for", name);

    enum encoding encoding = 0;
    while (encoding < ENCODING_COUNT && strcmp(encoding_name(encoding), tensor->dtype) != 0)
        encoding++;
    if (encoding == ENCODING_COUNT)
        return err_set(err, ERR_UNSUPPORTED, "%s: tensor %s is %s; moed runs weights in F32, F16 and BF16",
                       tensor->file, name, tensor->dtype);

    int rows = 1;
    for (int i = 0; i < rank; i++) {
        if (tensor->rank != rank || tensor->shape[i] != shape[i])
            return wrong_shape(tensor, rank, shape, err);
        rows *= i + 1 < rank ? shape[i] : 1;
    }
    *ret = (struct source){ tensor, encoding, 0, rows, shape[rank - 1] };
    return 0;
}

struct source source_rows(struct source source, int first, int count)
{
    source.first_row += first;
    source.rows = count;
    return source;
}

size_t source_bytes(const struct source *source)
{
    return encoding_plain_bytes(source->encoding, (size_t)source->rows * source->cols);
}

static int read_plain(const struct source *source, void *staging, struct err *err)
{
    const struct tensor *tensor = source->tensor;
    uint64_t offset = tensor->offset + encoding_plain_bytes(source->encoding, source->first_row * source->cols);
    if (file_read_at(tensor->fd, staging, source_bytes(source), offset, err) < 0)
        return err_wrap(err, "%s", tensor->file);
    return 0;
}

int source_pack(const struct source *source, void *staging, void *panels, struct err *err)
{
    if (read_plain(source, staging, err) < 0)
        return -1;
    encoding_pack(source->encoding, staging, source->rows, source->cols, panels);
    return 0;
}

int source_widen(const struct source *source, void *staging, float *values, struct err *err)
{
    if (read_plain(source, staging, err) < 0)
        return -1;
    encoding_widen(source->encoding, staging, (size_t)source->rows * source->cols, values);
    return 0;
}
