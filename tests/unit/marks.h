/* marks.h: shows which bytes of a prompt are literal. */
#pragma once

#include "proto/util/str.h"

/* The text with each run of literal bytes between « and ». To be freed. */
char *mark_literal(struct str text, const char *literal);
