#include "proto/util/mem.h"
#include "store/registry.h"
#include "store/schema.h"
#include "store/store.h"
#include "tests/unit/support.h"

#include <ftw.h>
#include <stdio.h>

static struct err err;

static char home[64];

static int make_home(__attribute__((unused)) void **state)
{
    snprintf(home, sizeof home, "/tmp/moe-registry-XXXXXX");
    return mkdtemp(home) ? 0 : -1;
}

static int delete_entry(const char *path, __attribute__((unused)) const struct stat *status,
                        __attribute__((unused)) int kind, __attribute__((unused)) struct FTW *walk)
{
    return remove(path);
}

static int delete_home(__attribute__((unused)) void **state)
{
    return nftw(home, delete_entry, 8, FTW_DEPTH | FTW_PHYS);
}

#define TEST_IN_HOME(test) cmocka_unit_test_setup_teardown(test, make_home, delete_home)

static struct registry *empty_registry(void)
{
    struct registry *registry = NULL;
    assert_ok(registry_open(home, &registry, &err), err);
    return registry;
}

static int put(struct registry *registry, const char *name, const char *id, const char *files_text)
{
    AUTO(json_object) *summary = json_tokener_parse("{\"architecture\": \"llama\"}");
    AUTO(json_object) *files = json_tokener_parse(files_text);
    return registry_put(registry, &(struct registration){ name, name, id, summary, .revision = "c", .files = files },
                        &err);
}

static void assert_json(struct json_object *got, const char *want)
{
    assert_string_equal(json_object_to_json_string_ext(got, JSON_C_TO_STRING_PLAIN), want);
}

TEST(names_ignore_case_and_move)
{
    AUTO(registry) *registry = empty_registry();
    AUTO(json_object) *row = NULL, *left = NULL, *both = NULL, *one = NULL;
    assert_ok(put(registry, "Coder", "ab1", "[]"), err);
    assert_ok(put(registry, "other", "ab1", "[]"), err);
    assert_ok(put(registry, "CODER", "ab2", "[]"), err);

    assert_ok(registry_name(registry, "coder", &row, &err), err);
    assert_json(row, "{\"name\":\"CODER\",\"id\":\"ab2\"}");
    assert_ok(registry_model(registry, "ab1", &left, &err), err);
    assert_ok(registry_add_names(registry, left, &err), err);
    assert_json(json_get(left, "names"), "[\"other\"]");
    assert_json(json_get(left, "architecture"), "\"llama\"");
    assert_ok(registry_models_by_prefix(registry, "ab", &both, &err), err);
    assert_int_equal(json_length(both), 2);
    assert_ok(registry_models_by_prefix(registry, "ab2", &one, &err), err);
    assert_int_equal(json_length(one), 1);
}

TEST(a_shared_blob_outlives_one_of_its_models)
{
    AUTO(registry) *registry = empty_registry();
    AUTO(json_object) *blobs = NULL, *row = NULL, *garbage = NULL, *none = NULL;
    assert_ok(put(registry, "a", "1",
                  "[{'name': 'x', 'size_bytes': 5000000000, 'digest': 'shared'},"
                  " {'name': 'y', 'size_bytes': 1, 'digest': 'own'}]"),
              err);
    assert_ok(put(registry, "b", "2", "[{'name': 'z', 'size_bytes': 5000000000, 'digest': 'shared'}]"), err);
    assert_ok(registry_drop_model(registry, "1", &err), err);
    assert_ok(registry_blobs(registry, &blobs, &err), err);
    assert_json(blobs, "{\"shared\":5000000000}");
    assert_ok(registry_name(registry, "a", &row, &err), err);
    assert_null(row);

    assert_ok(registry_garbage(registry, &garbage, &err), err);
    assert_json(garbage, "[{\"digest\":\"own\"}]");
    assert_ok(put(registry, "c", "3", "[{'name': 'y', 'size_bytes': 1, 'digest': 'own'}]"), err);
    assert_ok(registry_garbage(registry, &none, &err), err);
    assert_json(none, "[]");
}

TEST(a_change_that_fails_leaves_nothing)
{
    AUTO(registry) *registry = empty_registry();
    AUTO(json_object) *models = NULL;
    assert_true(put(registry, "a", "1", "[{'name': 'no digest', 'size_bytes': 1}]") < 0);
    assert_ok(put(registry, "b", "2", "[]"), err);
    assert_ok(registry_models(registry, &models, &err), err);
    assert_int_equal(json_length(models), 1);
}

static bool runs(sqlite3 *db, const char *sql)
{
    return sqlite3_exec(db, sql, NULL, NULL, NULL) == SQLITE_OK;
}

TEST(migration_takes_all_missing_steps_or_none)
{
    static const char *const steps[] = { "CREATE TABLE t (a); INSERT INTO t VALUES (1)", "ALTER TABLE t ADD b",
                                         "nonsense" };
    sqlite3 *db = NULL;
    assert_int_equal(sqlite3_open(":memory:", &db), SQLITE_OK);
    assert_ok(schema_migrate(db, steps, 1, &err), err);

    assert_true(schema_migrate(db, steps, 3, &err) < 0);
    assert_false(runs(db, "SELECT b FROM t"));

    assert_ok(schema_migrate(db, steps, 2, &err), err);
    assert_ok(schema_migrate(db, steps, 2, &err), err);
    assert_true(runs(db, "UPDATE t SET b = 2 WHERE a = 1"));
    assert_int_equal(sqlite3_changes(db), 1);

    assert_true(schema_migrate(db, steps, 1, &err) < 0);
    assert_int_equal(err.code, ERR_UNSUPPORTED);
    assert_true(runs(db, "SELECT b FROM t"));
    sqlite3_close(db);
}

static uint64_t sqlite_steps;

static int count_step(__attribute__((unused)) void *context)
{
    sqlite_steps++;
    return 0;
}

static int count_steps_of(sqlite3 *db)
{
    sqlite3_progress_handler(db, 1, count_step, NULL);
    return SQLITE_OK;
}

static void expect_success(__attribute__((unused)) void *context, struct json_object *result, const struct err *fault)
{
    json_object_put(result);
    if (fault)
        fail_msg("%s", fault->msg);
}

static bool is_never_busy(__attribute__((unused)) void *context, __attribute__((unused)) const char *key)
{
    return false;
}

static void ignore_unload(__attribute__((unused)) void *context, __attribute__((unused)) const char *key)
{
}

/* Makes `count` models, and as many tags of the first. It lists them, looks each up, and removes them one by one. */
static uint64_t steps_to_manage(int count)
{
    static const struct store_caller caller = { .done = expect_success, is_never_busy, ignore_unload };
    struct store *store = NULL;
    assert_ok(store_open(uv_default_loop(), home, &store, &err), err);
    sqlite_steps = 0;
    for (int i = 0; i < count; i++) {
        AUTO_FREE char *model = xformat("model%d", i), *tag = xformat("tag%d", i), *absent = xformat("no/such%d", i);
        AUTO(json_object) *settings = NULL;
        assert_ok(store_add_remote_name(store, model, &err), err);
        assert_ok(store_tag(store, "model0", tag, &caller, &err), err);
        assert_ok(store_settings(store, tag, &settings, &err), err);
        assert_true(store_settings(store, absent, &settings, &err) < 0);
        assert_true(store_settings(store, "0123456789", &settings, &err) < 0);
    }
    assert_ok(store_list(store, &caller, &err), err);
    for (int i = 0; i < 2 * count; i++) {
        AUTO_FREE char *name = xformat(i < count ? "tag%d" : "model%d", i % count);
        assert_ok(store_remove(store, name, false, &caller, &err), err);
    }
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    store_close(store);
    return sqlite_steps;
}

TEST(the_work_grows_in_proportion_to_the_names_and_models)
{
    assert_int_equal(sqlite3_auto_extension((void (*)(void))count_steps_of), SQLITE_OK);
    uint64_t few = steps_to_manage(20), many = steps_to_manage(100);
    sqlite3_reset_auto_extension();
    assert_in_range(many, few, few * 11 / 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_IN_HOME(names_ignore_case_and_move),
        TEST_IN_HOME(a_shared_blob_outlives_one_of_its_models),
        TEST_IN_HOME(a_change_that_fails_leaves_nothing),
        TEST_IN_HOME(the_work_grows_in_proportion_to_the_names_and_models),
        cmocka_unit_test(migration_takes_all_missing_steps_or_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
