/* normal_form.h: Unicode's four normalization forms (UAX #15). */
#pragma once

#include "text/tokenizer/normalized.h"

enum normal_form { FORM_NFC, FORM_NFD, FORM_NFKC, FORM_NFKD };

void normal_form_write(enum normal_form form, struct normalized span, struct normalized_buf *out);
