/* ggml_codebooks.h: takes apart the blocks of ggml's types that have a codebook. */
#pragma once

#include "kernels/codebook.h"

/* Reads one block into the steps that it covers, and returns its F16 scale. */
typedef uint16_t codebook_reader(const uint8_t *block, struct codebook_step *steps);

codebook_reader read_iq1_s, read_iq1_m, read_iq2_xxs, read_iq2_xs, read_iq2_s, read_iq3_xxs, read_iq3_s, read_tq1_0,
    read_q1_0;
