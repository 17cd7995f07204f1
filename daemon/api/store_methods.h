/* store_methods.h: the methods that manage stored models. */
#pragma once

#include "api/call.h"

method_fn library_pull, library_search, library_list, library_inspect, library_remove, library_tag, library_configure,
    library_df, library_check;
