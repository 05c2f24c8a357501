#include "runner.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

static size_t *counts;

static void run_job(void **job)
{
    const char *why;
    enum verdict verdict = world_run(*job, &why);
    counts[verdict]++;
    if (verdict == PASSED)
        return;
    printf("%s\n", why);
    if (verdict == FAILED)
        fail_msg("to repeat it, add --seed %" PRIu64, options.seed);
    skip();
}

void runner_run(struct test *tests, size_t count, size_t verdicts[VERDICT_COUNT])
{
    static struct CMUnitTest units[MOST_TESTS];
    for (size_t i = 0; i < count; i++)
        units[i] = (struct CMUnitTest){
            .name = tests[i].name, .test_func = run_job, .initial_state = &tests[i].job};
    counts = verdicts;
    verdicts[FAILED] = _cmocka_run_group_tests("library", units, count, NULL, NULL);
}
