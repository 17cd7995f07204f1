#include "tests/cuda-report/gemv.h"

#include "tests/cuda-report/meter.h"
#include "tests/gpu/targets.h"

#include "kernels/cuda/matmul/matmul.h"

#include <stdio.h>
#include <string.h>

/* A chunk is what one turn of a kernel's loop decodes. */
static void describe(struct backend *gpu, const struct op_spec *spec)
{
    const struct matrix *matrix = spec->matrices;
    gpu->matmul(gpu, &(struct matmul_op){ { .rows = 1 }, 1, { *matrix }, .scale = 1 });
    const void *last;
    struct launch launch = meter_last_launch(&last);
    const struct matmul_arguments *arguments = last;
    int format = (int)(launch.kernel - gemv_kernels), bits = element_bits(matrix->encoding.values);
    printf("{\"name\": \"%s\", \"format\": %d, \"threads\": %d, \"shared\": %u, \"copied_bytes\": %d, "
           "\"weight_bytes\": %g}\n",
           spec->name, format, launch.kernel->threads, launch.shared, arguments->chunk_bytes,
           (double)arguments->layout.bytes / matrix->cols * GEMV_STEPS(bits) * STEP);
}

void gemv_describe_all(struct backend *gpu)
{
    const struct target *target = targets;
    while (strcmp(target->name, "encodings") != 0)
        target++;
    for (const struct op_spec *spec = target->specs; spec->name; spec++)
        describe(gpu, spec);
}
