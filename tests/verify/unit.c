/* The parts of verify and tune that need no process: the search on a made-up machine, the knobs,
 * the tuning file, the benchmark's data, and the judgements of hardware that is not here. */
#include "base/files.h"
#include "base/settings.h"
#include "bench/pattern.h"
#include "machine/variables.h"
#include "tune/conf.h"
#include "tune/search.h"
#include "tune/session.h"
#include "verify/speed.h"

#include <math.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* After what it needs. */
#include <cmocka.h>

#define TEST(name) static void name(void **state __attribute__((unused)))

static void assert_has(const char *text, const char *part)
{
    if (!strstr(text, part))
        fail_msg("'%s' is not in '%s'", part, text);
}

/* ---- The search ---- */

/* Each run takes a second. A setting is "NAME=FACTOR", the factor on the time; 0 fails. */
struct machine {
    double noise, drift; /* relative, for each run */
    unsigned seed;
    double seconds;
    int breaks_at;
};

static tune_result time_trial(void *arg, struct tune_trial *trial, double *time)
{
    struct machine *m = arg;
    *time =
        pow(1 + m->drift, m->seconds++) * exp(m->noise * (2.0 * rand_r(&m->seed) / RAND_MAX - 1));
    for (const char *const *setting = trial->settings; setting && *setting; setting++)
        *time *= strtod(strchr(*setting, '=') + 1, NULL);
    return *time && (!m->breaks_at || m->seconds < m->breaks_at) ? TUNE_TIMED : TUNE_FAILED;
}

static double seconds_spent(void *arg)
{
    return ((struct machine *)arg)->seconds;
}

static struct tune_search search;

/* Knobs are parted by ';'. */
static tune_outcome tune(struct machine *machine, const char *settings, double budget)
{
    struct tune_knob knobs[TUNE_MOST_KNOBS];
    int count = 0;
    for (TUTTI_WORDS(knob, tutti_split(settings, ";")))
        knobs[count++] = (struct tune_knob){.settings = tutti_split(knob, " ")};
    search =
        (struct tune_search){{time_trial, seconds_spent, machine}, budget, 1.05, .run_seconds = 1};
    return tune_search_run(&search, knobs, count);
}

#define IDLE_KNOBS "A=1 A=1 A=1 A=1;B=1 B=1 B=1 B=1;C=1 C=1 C=1 C=1"

TEST(the_best_of_each_knob_is_combined_and_a_bystander_is_not)
{
    assert_int_equal(tune(&(struct machine){0}, "A=0.9 A=0.5 A=0;B=1.2 B=0.8;C=0.99", 999),
                     TUNE_GAIN);
    assert_string_equal(tune_settings_text(search.winner.settings), "A=0.5 B=0.8");
    assert_float_equal(tune_trial_gain(&search.winner), 2.5, 1e-6);
    assert_int_equal(search.winner.pairs, TUNE_CLEAN_PAIRS);
}

TEST(a_gain_below_the_least_is_none)
{
    assert_int_equal(tune(&(struct machine){0}, "A=0.97 A=1.5", 999), TUNE_NO_GAIN);
}

static int gains_in_1000(struct machine machine, const char *settings)
{
    int gains = 0;
    for (int i = 0; i < 1000; i++) {
        machine.seconds = 0;
        gains += tune(&machine, settings, 999) == TUNE_GAIN;
    }
    return gains;
}

TEST(luck_rarely_passes_for_a_gain)
{
    assert_in_range(gains_in_1000((struct machine){.noise = 0.3}, IDLE_KNOBS), 0, 30);
    assert_in_range(gains_in_1000((struct machine){.noise = 0.05}, IDLE_KNOBS), 0, 5);
}

TEST(a_machine_that_speeds_up_or_slows_down_gives_no_gain)
{
    assert_int_equal(tune(&(struct machine){.drift = -0.1}, IDLE_KNOBS, 999), TUNE_NO_GAIN);
    assert_int_equal(tune(&(struct machine){.drift = 0.1}, IDLE_KNOBS, 999), TUNE_NO_GAIN);
}

TEST(a_real_gain_is_found_through_noise)
{
    assert_in_range(gains_in_1000((struct machine){.noise = 0.1}, IDLE_KNOBS " C=0.8"), 950, 1000);
}

TEST(a_short_budget_is_kept_for_the_likeliest_and_their_confirmation)
{
    struct machine machine = {0};
    assert_int_equal(tune(&machine, IDLE_KNOBS ";D=0.5", 30), TUNE_GAIN);
    assert_true(machine.seconds <= 30);
    assert_int_equal(search.trials[search.trial_count - 1].pairs, 0);
    assert_int_equal(tune(&(struct machine){0}, "A=0.5", 3), TUNE_UNDECIDED);
}

TEST(a_default_that_breaks_ends_the_search)
{
    for (int run = 1; run < 8; run += 2) {
        struct machine machine = {.breaks_at = run};
        assert_int_equal(tune(&machine, "A=0.5 A=0.6", 999), TUNE_BROKEN);
        assert_int_equal(machine.seconds, run);
    }
}

/* ---- The knobs ---- */

static const char *settings_for(struct verify_target target, const char *name, size_t size,
                                bool nvlink)
{
    struct tune_workload workload = {target, {name, .min_bytes = size, .max_bytes = size}, nvlink};
    struct tune_knob knobs[TUNE_MOST_KNOBS];
    const char *text = "";
    for (int i = 0, count = tune_knobs_for(&workload, knobs); i < count; i++)
        text = tutti_text("%s%s ", text, tune_settings_text(knobs[i].settings));
    return text;
}

TEST(knobs_suit_the_release_the_collective_and_the_links)
{
    struct verify_target nccl = {.nvidia = true, .version = "2.24.3", .gpus = 8, .ranks = 8};
    assert_has(settings_for(nccl, "all_reduce", 8, true), "NCCL_ALGO=allreduce:Tree ");
    assert_has(settings_for(nccl, "reduce_scatter", 8, true), "NCCL_PROTO=reducescatter:LL128 ");
    assert_null(strstr(settings_for(nccl, "reduce_scatter", 8, true), "NCCL_ALGO"));
    assert_null(strstr(settings_for(nccl, "all_reduce", 8, false), "LL128"));
    assert_null(strstr(settings_for(nccl, "all_reduce", 8, false), "BUFFSIZE"));
    assert_null(strstr(settings_for(nccl, "alltoall", 1 << 20, true), "PROTO"));
    nccl.version = "2.23.4";
    assert_has(settings_for(nccl, "all_reduce", 8, true), "NCCL_ALGO=Tree ");
}

TEST(our_library_accepts_each_of_our_settings)
{
    struct tutti_settings values;
    tutti_error err;
    for (int gpus = 0; gpus <= 2; gpus++) {
        struct verify_target ours = {.gpus = gpus, .ranks = 2};
        for (size_t size = 1 << 10; size <= 1 << 20; size <<= 10) {
            for (TUTTI_WORDS(setting,
                             tutti_split(settings_for(ours, "all_reduce", size, false), " "))) {
                const char *name = tutti_match(setting, "^\\w+");
                assert_true(tutti_among(name, tutti_variable_names()));
                setenv(name, setting + strlen(name) + 1, 1);
                assert_int_equal(tutti_settings_read(&values, &err), TUTTI_OK);
                unsetenv(name);
            }
        }
    }
}

/* ---- The file ---- */

/* The file after tuning to NCCL_B=2, or the error. */
static const char *retuned(const char *before)
{
    char path[] = "/tmp/tutti-conf-XXXXXX";
    int fd = mkstemp(path);
    struct tune_conf conf;
    tutti_error err;
    assert_int_equal(write(fd, before, strlen(before)), strlen(before));
    close(fd);
    bool failed = tune_conf_read(path, "NCCL_", &conf, &err) ||
                  tune_conf_write(path, &conf, TUTTI_LIST("NCCL_B=2"), "new", &err);
    const char *after = tutti_read_bytes(path, NULL);
    unlink(path);
    if (failed)
        assert_string_equal(after, before);
    return failed ? tutti_text("%s", err.text) : after;
}

#define MARK "# tutti-tune 1: NCCL_A 1 (old (1.2x))"
#define OLD MARK "\nNCCL_A=1\n"
#define NEW "# tutti-tune 1: NCCL_B 2 (new)\nNCCL_B=2\n"
#define OURS "# tutti-tune 1: TUTTI_A 1 (old)\nTUTTI_A=1\n"

TEST(only_our_own_lines_are_replaced)
{
    static const char *const cases[][2] = {
        {"", NEW},
        {OLD, NEW},
        {"X=1", "X=1\n" NEW},
        {"\n# mine\n\n" OLD "\n X = \xff\n", "\n# mine\n\n\n X = \xff\n" NEW},
        {OURS OLD, OURS NEW},
        {MARK "\nNCCL_A=12\n", "NCCL_A=12\n" NEW},
        {MARK "\nX=1\nNCCL_A=1\n", "X=1\nNCCL_A=1\n" NEW},
        {MARK "\n#NCCL_A=1\n", "#NCCL_A=1\n" NEW},
        {MARK " keep this\nNCCL_A=1\n", MARK " keep this\nNCCL_A=1\n" NEW},
        {MARK, NEW},
        {"\xef\xbb\xbf" MARK "\r\nNCCL_A=1\r\nX=1\r\n", "X=1\r\n" NEW},
    };
    for (size_t i = 0; i < TUTTI_COUNT(cases); i++)
        assert_string_equal(retuned(cases[i][0]), cases[i][1]);
}

TEST(a_file_that_we_would_misread_is_left_alone)
{
    assert_has(retuned("X=1\n# tutti-tune 2: anything\n"), "format 2");
    assert_has(retuned("X=1\rY=2\r"), "Unix line endings");
    assert_has(retuned(tutti_text("%70000s", "")), "must be under 60 KiB");
}

/* ---- The benchmark's data ---- */

TEST(no_two_ranks_of_a_large_job_have_the_same_data)
{
    static const int jobs[] = {129, TUTTI_MAX_WORLD};
    static uint64_t firsts[TUTTI_MAX_WORLD];
    const struct bench_device host = {.index = BENCH_HOST};
    struct bench_pattern pattern;
    tutti_error err;
    for (size_t i = 0; i < TUTTI_COUNT(jobs); i++) {
        int twins = 0;
        assert_false(bench_pattern_open(&pattern, &host, 0, 1, jobs[i], 8192, &err));
        bench_pattern_compute(&pattern, TUTTI_uint64, NULL, NULL);
        for (int rank = 0; rank < jobs[i]; rank++) {
            struct bench_span span = {.rank = rank, .count = 1};
            assert_false(bench_pattern_write(&pattern, &host, BENCH_INPUT, span,
                                             (char *)&firsts[rank], &err));
            for (int other = 0; other < rank; other++)
                twins += firsts[other] == firsts[rank];
        }
        bench_pattern_close(&pattern, &host);
        assert_int_equal(twins, 0);
    }
}

/* ---- Judgements ---- */

static json_t *kept; /* owns what the tests make */

/* With ' for ". */
static json_t *parse(const char *text)
{
    char *json = tutti_text("%s", text);
    for (char *at = json; (at = strchr(at, '\''));)
        *at = '"';
    json_t *value = json_loads(json, 0, NULL);
    assert_non_null(value);
    json_array_append_new(kept, value);
    return value;
}

static const char *line_of(const json_t *finding)
{
    return tutti_text("%s: %s", tutti_str(finding, "status"), tutti_str(finding, "summary"));
}

static const char *judged_copy(const char *link, double speed, const char *intact)
{
    json_t *finding = tutti_finding_new(kept, "");
    verify_judge_copies(
        parse(tutti_text("{'nvml': {'gpus': [{'bus_id': '0000:0a:00.0', 'pcie_width': 1, "
                         "'pcie_slot_generation': 1}, {'bus_id': '0000:1b:00.0', %s}]}}",
                         link)),
        parse(tutti_text("[{'index': 0, 'bus_id': '0000:1B:00.0', 'bytes': 134217728, "
                         "'to_gpu': %f, 'intact': %s}]",
                         speed, intact)),
        finding);
    return line_of(finding);
}

TEST(copies_are_held_to_their_own_link)
{
    const char *fifth = "'pcie_generation': 1, 'pcie_slot_generation': 5, 'pcie_width': 16";
    assert_string_equal(judged_copy(fifth, 55, "true"),
                        "pass: GPU 0 takes 55.0 GB/s from the host: 87% of the 63 of PCIe 5 x16");
    assert_has(judged_copy(fifth, 25, "true"), "warn: ");
    assert_has(judged_copy(fifth, 3, "true"), "fail: ");
    assert_has(judged_copy("'pcie_slot_generation': 3, 'pcie_width': 8", 6, "true"), "pass: ");
    assert_has(judged_copy("'pcie_width': 16", 55, "true"), "info: ");
    assert_has(judged_copy(fifth, 55, "false"), "fail: data came back damaged");
}

static const char *judged_sweep(bool nvidia, int gpus, int ranks, double busbw)
{
    struct verify_target target = {&tutti_nccl_family, nvidia, .version = "", .gpus = gpus,
                                   .ranks = ranks};
    json_t *finding = tutti_finding_new(kept, "");
    verify_judge_sweep(
        &target,
        parse(
            tutti_text("{'config': {'devices': [{'device_info': 'NVIDIA H100 80GB HBM3'}]}, "
                       "'results': [{'size': 8}, {'size': 536870912, 'in_place': {'bus_bw': %f}}]}",
                       busbw)),
        parse("[{'within': 1500}]"), finding);
    return line_of(finding);
}

TEST(sweeps_are_held_to_the_mark_that_applies)
{
    assert_has(judged_sweep(true, 8, 8, 420),
               "pass: bus bandwidth 420.00 GB/s, 8 ranks on NVIDIA H100");
    assert_has(judged_sweep(true, 8, 8, 300), "warn: ");
    assert_has(judged_sweep(true, 8, 8, 40), "fail: ");
    assert_has(judged_sweep(false, 8, 8, 40), "warn: ");
    assert_has(judged_sweep(true, 1, 1, 0), "info: ");
    assert_has(judged_sweep(true, 1, 2, 1), "is not judged");
    assert_has(judged_sweep(false, 1, 2, 600), "80% of the GPU's own copy rate");
    assert_has(judged_sweep(false, 1, 2, 60), "warn: ");
}

/* ---- Whose library ---- */

#define NVSHMEM                                                                                \
    "'libraries': {'nvshmem': {'copies': [{'path': '/n/lib/libnvshmem_host.so.3', 'version': " \
    "'3.4.5', 'cuda': '13.0', 'include': '/n/include', 'device_library': '/n/lib/device.a'}]}}"
#define NVCC "'cuda': {'home': {'path': '" TEST_TOOLKIT "', 'version': '13.0'}}"
#define GPUS(count) "'cuda_driver': {'devices': " #count "}"

static const char *chosen(const struct tutti_family *family, const char *facts)
{
    struct verify_target target =
        verify_target_choose(parse(tutti_text("{%s}", facts)), family, TUTTI_ANY_MAKER, 0);
    return tutti_text("%s; %s", verify_target_name(&target),
                      target.nvidia ? verify_target_layout(&target) : target.reason);
}

TEST(nvidias_library_is_chosen_where_it_can_run)
{
    static const struct {
        const struct tutti_family *family;
        const char *facts, *choice;
    } cases[] = {
        {&tutti_nccl_family, GPUS(1), "Tutti's NCCL; NVIDIA's is not installed"},
        {&tutti_nccl_family,
         GPUS(8) ", 'libraries': {'nccl': {'copies': [{'path': '/t', 'tutti': true}, "
                 "{'path': '/no/header', 'version': '2.27.7'}]}}",
         "NVIDIA's NCCL 2.27.7; 8 ranks on 8 GPUs"},
        {&tutti_nvshmem_family,
         NVSHMEM "," NVCC "," GPUS(1) ", 'nvml': {'gpus': [{'compute_mode': 3}]}",
         "NVIDIA's NVSHMEM 3.4.5; 1 rank on 1 GPU"},
        {&tutti_nvshmem_family, NVSHMEM "," NVCC, "Tutti's NVSHMEM; NVIDIA's needs a GPU"},
        {&tutti_nvshmem_family, NVSHMEM "," GPUS(1), "Tutti's NVSHMEM; NVIDIA's needs nvcc"},
        {&tutti_nvshmem_family, NVSHMEM "," NVCC "," GPUS(1),
         "NVIDIA's NVSHMEM 3.4.5; 2 ranks sharing 1 GPU"},
        {&tutti_nvshmem_family,
         NVSHMEM "," NVCC "," GPUS(1) ", 'nvml': {'gpus': [{'capability': '6.0'}]}",
         "Tutti's NVSHMEM; NVIDIA's has no code for this GPU"},
        {&tutti_nvshmem_family,
         NVSHMEM "," NVCC "," GPUS(4) ", 'nvml': {'gpus': [{'peer_access': {'GPU1': false}}]}",
         "NVIDIA's NVSHMEM 3.4.5; 2 ranks sharing 1 GPU"},
    };
    for (size_t i = 0; i < TUTTI_COUNT(cases); i++)
        assert_string_equal(chosen(cases[i].family, cases[i].facts), cases[i].choice);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_best_of_each_knob_is_combined_and_a_bystander_is_not),
        cmocka_unit_test(a_gain_below_the_least_is_none),
        cmocka_unit_test(luck_rarely_passes_for_a_gain),
        cmocka_unit_test(a_machine_that_speeds_up_or_slows_down_gives_no_gain),
        cmocka_unit_test(a_real_gain_is_found_through_noise),
        cmocka_unit_test(a_short_budget_is_kept_for_the_likeliest_and_their_confirmation),
        cmocka_unit_test(a_default_that_breaks_ends_the_search),
        cmocka_unit_test(knobs_suit_the_release_the_collective_and_the_links),
        cmocka_unit_test(our_library_accepts_each_of_our_settings),
        cmocka_unit_test(only_our_own_lines_are_replaced),
        cmocka_unit_test(a_file_that_we_would_misread_is_left_alone),
        cmocka_unit_test(no_two_ranks_of_a_large_job_have_the_same_data),
        cmocka_unit_test(copies_are_held_to_their_own_link),
        cmocka_unit_test(sweeps_are_held_to_the_mark_that_applies),
        cmocka_unit_test(nvidias_library_is_chosen_where_it_can_run),
    };
    kept = json_array();
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    json_decref(kept);
    tutti_pool_release();
    return failures;
}
