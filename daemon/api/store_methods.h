/* store_methods.h: the methods that manage stored models. */
#pragma once

#include "api/call.h"

method_fn store_methods_pull, store_methods_search, store_methods_list, store_methods_inspect, store_methods_remove,
    store_methods_tag, store_methods_configure, store_methods_df, store_methods_check;
