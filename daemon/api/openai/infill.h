/* infill.h: llama.cpp's /infill, as llama.vim and its kin use it. */
#pragma once

#include "api/http/routes.h"

route_fn infill_serve;
