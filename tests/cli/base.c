/* The helpers that the libraries share with the command: sizes, name filters and symbol tables. */
#include "base/dl.h"
#include "base/parse.h"
#include "base/text.h"

#include <dlfcn.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>

/* After what it needs. */
#include <cmocka.h>

#define TEST(name) static void name(void **state __attribute__((unused)))

TEST(sizes_are_read_in_every_spelling)
{
    static const struct {
        const char *text;
        uint64_t bytes;
    } sizes[] = {
        {"0", 0},
        {"010", 10},
        {"512B", 512},
        {"8k", 8192},
        {"8Ki", 8192},
        {"8KiB", 8192},
        {"8kb", 8192},
        {"1.5G", UINT64_C(3) << 29},
        {".5M", 1 << 19},
        {"2.M", 2 << 20},
        {"0.1K", 102},
        {"2T", UINT64_C(2) << 40},
        {"1e9", 1000000000},
        {"0x1000", 4096},
        {"18446744073709551615", UINT64_MAX},
    };

    for (size_t i = 0; i < TUTTI_COUNT(sizes); i++) {
        uint64_t size = 1, amount = 1;
        if (!tutti_parse_size(sizes[i].text, &size) || !tutti_parse_amount(sizes[i].text, &amount))
            fail_msg("%s was refused", sizes[i].text);
        assert_int_equal(size, sizes[i].bytes);
        assert_int_equal(amount, sizes[i].bytes);
    }
}

TEST(other_text_is_no_size)
{
    static const char *const texts[] = {
        "",   "G",   ".",   "-1",  "+1",  " 1G", "1 G",    "1..5G",     "1,5G",
        "1X", "1G1", "1iB", "1KK", "inf", "nan", "1e9999", "16777216T", "18446744073709551616"};

    for (size_t i = 0; i < TUTTI_COUNT(texts); i++) {
        uint64_t bytes = 7;
        if (tutti_parse_size(texts[i], &bytes))
            fail_msg("'%s' was taken", texts[i]);
        assert_int_equal(bytes, 7);
    }
}

TEST(half_a_second_is_not_rounded_to_none)
{
    uint64_t value = 7;
    assert_false(tutti_parse_amount("0.5", &value));
    assert_true(tutti_parse_size("0.5", &value));
    assert_int_equal(value, 0);
}

TEST(filters_are_read_as_nccl_reads_them)
{
    static const struct {
        const char *filter, *name;
        int port;
        bool passes;
    } cases[] = {
        {NULL, "lo", TUTTI_ANY_PORT, true},
        {",", "lo", TUTTI_ANY_PORT, true},
        {"^", "lo", TUTTI_ANY_PORT, false},
        {"ib,,eth", "eth0", TUTTI_ANY_PORT, true},
        {"ib,eth", "lo", TUTTI_ANY_PORT, false},
        {"^ib,eth", "eth0", TUTTI_ANY_PORT, false},
        {"=eth1", "eth10", TUTTI_ANY_PORT, false},
        {"^=eth1", "eth10", TUTTI_ANY_PORT, true},
        {"eth0:1", "eth0", TUTTI_ANY_PORT, true},
        {"eth0:1", "eth0", TUTTI_NO_PORTS, false},
        {"=eth0:1", "eth0:1", TUTTI_NO_PORTS, true},
        {"mlx5_0:1", "mlx5_0", 2, false},
        {"=mlx5_0:1,mlx5_0:2", "mlx5_0", 2, true},
        {"mlx5", "mlx5_0", 2, true},
        {":1", "mlx5_0", 1, false},
    };

    for (size_t i = 0; i < TUTTI_COUNT(cases); i++) {
        const bool passes = tutti_name_passes_filter(cases[i].filter, cases[i].name, cases[i].port);
        if (passes != cases[i].passes)
            fail_msg("case %zu, with the name %s", i, cases[i].name);
    }
}

TEST(a_symbol_table_names_the_first_needed_symbol_that_is_missing)
{
    struct calls {
        void *optional, *first, *second;
        size_t (*length)(const char *);
    } calls = {.optional = &calls};
    static const struct tutti_symbol table[] = {
        TUTTI_OPTIONAL_SYMBOL(struct calls, optional, "absent_but_optional"),
        TUTTI_SYMBOL(struct calls, first, "absent_first"),
        TUTTI_SYMBOL(struct calls, second, "absent_second"),
        TUTTI_SYMBOL(struct calls, length, "strlen"),
        {0},
    };

    assert_string_equal(tutti_dl_bind(RTLD_DEFAULT, table, &calls), "absent_first");
    assert_null(calls.optional);
    assert_int_equal(calls.length("four"), 4);
    assert_null(tutti_dl_bind(RTLD_DEFAULT, &table[3], &calls));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_read_in_every_spelling),
        cmocka_unit_test(other_text_is_no_size),
        cmocka_unit_test(half_a_second_is_not_rounded_to_none),
        cmocka_unit_test(filters_are_read_as_nccl_reads_them),
        cmocka_unit_test(a_symbol_table_names_the_first_needed_symbol_that_is_missing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
