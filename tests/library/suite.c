/* Turns the scenarios that suit a target into tests, one for each layout. */
#include "runner.h"
#include "scenario.h"

#include <fnmatch.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    EXIT_USAGE = 2
};

static const char usage[] =
    "usage: suite host|double|gpu [--quick] [--list] [--seed N] [--seconds N] [--hosts N]\n"
    "             [--failures N] [PATTERN...]\n"
    "A test is named TOPIC/SCENARIO/LAYOUT, and a pattern is a glob for the start of a name.\n"
    "A pattern that starts with ^ leaves tests out.\n"
    "--hosts deals the processes over that many hosts, and leaves out what has fewer.\n"
    "--failures skips the rest once that many have failed.\n";

static struct test tests[MOST_TESTS];
static size_t test_count;
static char **patterns;

static bool selected(const char *name)
{
    bool any_asked = false, asked = false;
    for (char **pattern = patterns; *pattern; pattern++) {
        const bool excludes = **pattern == '^';
        char prefix[128];
        snprintf(prefix, sizeof(prefix), "%s*", *pattern + excludes);
        const bool matches = !fnmatch(prefix, name, 0);
        if (excludes && matches)
            return false;
        any_asked |= !excludes;
        asked |= matches;
    }
    return asked || !any_asked;
}

static struct layout parse_layout(const char *text)
{
    struct layout layout = {1, 1, 1};
    for (char *unit; *text; text = unit + 1) {
        int count = (int)strtol(text, &unit, 10);
        *(*unit == 'p'   ? &layout.processes
          : *unit == 't' ? &layout.threads
                         : &layout.driven) = count;
    }
    return layout;
}

static void add_test(const char *topic, const struct scenario *row, const char *layout)
{
    struct test *test = &tests[test_count];
    snprintf(test->name, sizeof(test->name), "%s/%s/%s", topic, row->name, layout);
    if (!selected(test->name))
        return;
    test->job =
        (struct job){row->body, parse_layout(layout), row->settings, row->flags, row->variant};
    if (options.hosts > 1 &&
        (test->job.layout.processes < options.hosts || row->flags & JOB_ONE_HOST))
        return;
    if (++test_count == MOST_TESTS)
        abort();
}

static void add_topic(const char *topic, const struct scenario *row)
{
    char layout[16];
    int used;
    for (; row->name; row++) {
        if (!(row->targets & 1 << options.target))
            continue;
        for (const char *next = row->layouts; sscanf(next, " %15[0-9ptd]%n", layout, &used) == 1;) {
            bool quick = next[used] == '*';
            next += used + quick;
            if (quick || !options.quick)
                add_test(topic, row, layout);
        }
    }
}

static bool parse_number(const char *text, uint64_t *value)
{
    char *end;
    *value = strtoull(text, &end, 0);
    return *text && !*end;
}

static bool parse_arguments(int argc, char **argv, bool *list)
{
    static const char *const targets[] = {"host", "double", "gpu"};
    static const struct option flags[] = {{"quick", no_argument, NULL, 'q'},
                                          {"list", no_argument, NULL, 'l'},
                                          {"seed", required_argument, NULL, 'r'},
                                          {"seconds", required_argument, NULL, 's'},
                                          {"hosts", required_argument, NULL, 'h'},
                                          {"failures", required_argument, NULL, 'f'},
                                          {0}};
    uint64_t seconds = options.seconds, hosts = options.hosts;
    for (int flag; (flag = getopt_long(argc, argv, "", flags, NULL)) != -1;) {
        uint64_t *number = flag == 'r'   ? &options.seed
                           : flag == 's' ? &seconds
                           : flag == 'f' ? &options.failures
                                         : &hosts;
        options.quick |= flag == 'q';
        *list |= flag == 'l';
        if (flag == '?' || (optarg && !parse_number(optarg, number)))
            return false;
    }
    options.seconds = (int)seconds;
    options.hosts = hosts ? (int)hosts : 1;
    patterns = argv + optind + 1;
    for (options.target = 0; optind < argc && options.target < COUNT_OF(targets); options.target++)
        if (!strcmp(argv[optind], targets[options.target]))
            return true;
    return false;
}

int main(int argc, char **argv)
{
    bool list = false;
    const char *why;
    if (parse_arguments(argc, argv, &list)) {
#define X(topic) add_topic(#topic, topic##_scenarios);
        TOPICS(X)
#undef X
    }
    if (!test_count) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    if (list) {
        for (size_t i = 0; i < test_count; i++)
            puts(tests[i].name);
        return EXIT_SUCCESS;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("seed %" PRIu64 "\n", options.seed);
    world_open();
    size_t verdicts[VERDICT_COUNT] = {0};
    runner_run(tests, test_count, verdicts);
    if (world_close(&why) != PASSED) {
        printf("at exit: %s\n", why);
        verdicts[FAILED]++;
    }
    if (verdicts[FAILED])
        return EXIT_FAILURE;
    return verdicts[PASSED] ? EXIT_SUCCESS : EXIT_SKIPPED;
}
