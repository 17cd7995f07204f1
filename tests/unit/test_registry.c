#include "store/registry.h"
#include "store/schema.h"
#include "tests/unit/support.h"

static struct err err;

static struct registry *empty_registry(void)
{
    struct registry *registry = NULL;
    assert_ok(registry_open(":memory:", &registry, &err), err);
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
    assert_json(json_get(left, "names"), "[\"other\"]");
    assert_json(json_get(left, "architecture"), "\"llama\"");
    assert_ok(registry_models(registry, "ab", &both, &err), err);
    assert_int_equal(json_length(both), 2);
    assert_ok(registry_models(registry, "ab2", &one, &err), err);
    assert_int_equal(json_length(one), 1);
}

TEST(a_shared_blob_outlives_one_of_its_models)
{
    AUTO(registry) *registry = empty_registry();
    AUTO(json_object) *blobs = NULL, *row = NULL;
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
}

TEST(a_change_that_fails_leaves_nothing)
{
    AUTO(registry) *registry = empty_registry();
    AUTO(json_object) *models = NULL;
    assert_true(put(registry, "a", "1", "[{'name': 'no digest', 'size_bytes': 1}]") < 0);
    assert_ok(put(registry, "b", "2", "[]"), err);
    assert_ok(registry_models(registry, "", &models, &err), err);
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_ignore_case_and_move),
        cmocka_unit_test(a_shared_blob_outlives_one_of_its_models),
        cmocka_unit_test(a_change_that_fails_leaves_nothing),
        cmocka_unit_test(migration_takes_all_missing_steps_or_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
