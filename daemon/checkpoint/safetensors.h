/* safetensors.h: the header of a safetensors file. */
#pragma once

#include "base/err.h"
#include "checkpoint/tensor.h"
#include "proto/util/mem.h"

/* Lists the tensors of an open file, in the arena, having checked that they tile its data exactly. */
MUST_USE int safetensors_list(int fd, uint64_t file_size, struct arena *arena, struct tensor **ret, size_t *ret_count,
                              struct err *err);
