#include "tune/summary.h"

#include "base/files.h"
#include "report/curves.h"
#include "tune/conf.h"

#include <math.h>

static const char *const outcome_names[] = {[TUNE_GAIN] = "gain",
                                            [TUNE_NO_GAIN] = "defaults",
                                            [TUNE_UNDECIDED] = "undecided",
                                            [TUNE_BROKEN] = "failed"};

/* The median over a trial's runs of one figure in one row. */
static double summary_typical(const struct tune_trial *trial, size_t row, const char *figure)
{
    double *values = tutti_pool((tutti_len(trial->record, "runs") + 1) * sizeof(*values));
    int count = 0;
    for (TUTTI_EACH(run, trial->record, "runs")) {
        const json_t *result = json_array_get(run, row);
        values[count++] = sqrt(tutti_real(tutti_get(result, "out_of_place"), figure) *
                               tutti_real(tutti_get(result, "in_place"), figure));
    }

    return tune_median(values, count);
}

static void add_series(json_t *curves, const struct tune_trial *trial)
{
    const json_t *first = json_array_get(tutti_get(trial->record, "runs"), 0);
    json_t *series = tutti_curves_series(
        curves, trial->settings ? tune_settings_text(trial->settings) : "default");
    for (size_t row = 0; row < json_array_size(first); row++)
        tutti_curves_add_point(series, tutti_int(json_array_get(first, row), "size"),
                               summary_typical(trial, row, "time"),
                               summary_typical(trial, row, "bus_bw"));
}

/* The default and the best, from the second measurement if there was one. */
static void add_curves(const struct tune_session *s, json_t *report)
{
    const struct tune_search *search = &s->search;
    const struct tune_trial *best = NULL;
    for (int i = 0; i < search->trial_count; i++)
        if (tune_trial_gain(&search->trials[i]) > (best ? tune_trial_gain(best) : 0))
            best = &search->trials[i];

    if (!best)
        return;

    json_t *curves = tutti_curves_new(report, tune_workload_text(&s->workload));
    add_series(curves, search->winner.pairs ? &search->second_baseline : &search->baseline);
    add_series(curves, search->winner.pairs ? &search->winner : best);
}

static void note_noise(const struct tune_session *s, json_t *report)
{
    const struct tune_search *search = &s->search;
    double noise = tune_search_noise(search);
    if (!noise)
        return;

    tutti_put_real(report, "noise", noise);
    if (s->outcome != TUNE_NO_GAIN || noise <= search->least_gain)
        return;

    json_t *f = tutti_finding_new(s->findings, "noise");
    tutti_note(f, TUTTI_WARN,
               "the default's time changes by %.0f%% from run to run, which can hide a gain",
               100 * (noise - 1));
    tutti_fix(f, "Run it again while nothing else uses this machine.");
}

static json_t *trial_json(const struct tune_trial *trial)
{
    json_t *json = json_object(), *gains = tutti_array(json, "gains");
    for (TUTTI_WORDS(setting, trial->settings))
        tutti_add_str(tutti_array(json, "settings"), setting);

    for (int i = 0; i < trial->pairs; i++)
        json_array_append_new(gains, json_real(trial->gains[i]));

    if (tune_trial_gain(trial))
        tutti_put_real(json, "gain", tune_trial_gain(trial));
    tutti_put_copy(json, "trouble", tutti_get(trial->record, "trouble"));
    return json;
}

static int faster_first(const json_t *a, const json_t *b)
{
    double left = tutti_real(a, "gain"), right = tutti_real(b, "gain");
    return (left < right) - (left > right);
}

static void add_candidates(const struct tune_session *s, json_t *report)
{
    json_t *list = tutti_array(report, "candidates");
    const char *untried = "";
    for (const struct tune_trial *t = s->search.trials;
         t < s->search.trials + s->search.trial_count; t++) {
        json_array_append_new(list, trial_json(t));
        if (!t->pairs && !t->failed)
            untried = tutti_join(untried, tune_settings_text(t->settings));
    }

    tutti_sort(list, faster_first);
    if (*untried && s->outcome < TUNE_UNDECIDED) {
        json_t *f = tutti_finding_new(s->findings, "budget");
        tutti_note(f, TUTTI_WARN, "the budget left no time for %s", untried);
        tutti_fix(f, "Run it again with --budget %.0f.", ceil(tune_search_need(&s->search)));
    }

    if (!tutti_get(json_array_get(list, 0), "gain"))
        return;

    json_t *f = tutti_finding_new(s->findings, "candidates");
    tutti_note(f, TUTTI_INFO, "speed against the default in the first measurement, noise included");

    for (TUTTI_EACH(candidate, list, ""))
        if (tutti_get(candidate, "gain"))
            tutti_cite(f, "%.2fx  %s", tutti_real(candidate, "gain"),
                       tutti_names(tutti_get(candidate, "settings"), ""));
}

static void cite_sizes(const json_t *report, json_t *f)
{
    const json_t *series = tutti_get(json_array_get(tutti_get(report, "curves"), 0), "series");
    json_t **tuned = tutti_items(json_array_get(series, 1), "points");
    for (TUTTI_EACH(point, json_array_get(series, 0), "points")) {
        double before = tutti_real(point, "time"), after = tutti_real(*tuned++, "time");
        tutti_cite(f, "%9s: %.*f us, from %.*f (%.2fx)", tutti_size_text(tutti_real(point, "size")),
                   after < 10 ? 2 : 0, after, before < 10 ? 2 : 0, before, before / after);
    }
}

static void advise_use(const struct tune_session *s, json_t *f)
{
    if (tune_always_reads(&s->workload, s->output))
        return;

    const char *path = tutti_same(s->output, "-") ? NULL : tutti_real_path(s->output);
    if (tune_nccl_is_before(&s->workload, "2.23"))
        tutti_fix(f, "Copy its lines to ~/.nccl.conf, since this NCCL ignores NCCL_CONF_FILE.");
    else if (path && !tune_conf_same_file(tune_conf_in_use(), path))
        tutti_fix(f, "export NCCL_CONF_FILE=%s    # it is read in place of ~/.nccl.conf",
                  tutti_shell_word(path));
}

static const char *note_gain(const struct tune_session *s, json_t *report, json_t *f)
{
    const struct tune_trial *winner = &s->search.winner;
    tutti_note(f, TUTTI_PASS,
               "%s is %.2fx as fast, and won %d of %d pairs of runs when measured again",
               tune_settings_text(winner->settings), tune_trial_gain(winner),
               tune_trial_wins(winner), winner->pairs);
    cite_sizes(report, f);
    if (*s->earlier)
        tutti_cite(f, "this replaces the earlier %s", s->earlier);
    advise_use(s, f);
    tutti_put_str(report, "file", s->output);
    return tutti_text("Wrote %s.",
                      tutti_same(s->output, "-") ? "the file to standard output" : s->output);
}

static const char *note_no_gain(const struct tune_session *s, json_t *f)
{
    const struct tune_trial *winner = &s->search.winner;
    if (!s->knob_count) {
        tutti_note(f, TUTTI_INFO, "no setting that bears on this workload is left to try");
        return "There was nothing to tune.";
    }

    if (winner->pairs && !winner->failed)
        tutti_note(f, TUTTI_PASS,
                   "%s looked faster, but measured again it won %d of %d pairs of runs, at %.2fx",
                   tune_settings_text(winner->settings), tune_trial_wins(winner), winner->pairs,
                   tune_trial_gain(winner));
    else
        tutti_note(f, TUTTI_PASS, "no setting that works was %.0f%% faster than the default",
                   100 * (s->search.least_gain - 1));

    if (*s->earlier)
        tutti_fix(f, "Consider removing the earlier %s from %s.", s->earlier,
                  tutti_shell_word(s->output));
    return "The defaults are best, so nothing was written.";
}

static const char *note_undecided(const struct tune_session *s, json_t *f)
{
    const struct tune_trial *winner = &s->search.winner;
    if (winner->settings)
        tutti_note(f, TUTTI_WARN,
                   "%s looked faster, but the budget ended before that was confirmed",
                   tune_settings_text(winner->settings));
    else
        tutti_note(f, TUTTI_WARN, "the budget ended before any setting was tried");

    tutti_fix(f, "Run it again with --budget %.0f, or with fewer or smaller sizes.",
              ceil(fmax(tune_search_need(&s->search), 2 * s->search.budget)));
    return "The budget was too short to tell, so nothing was written.";
}

static const char *note_outcome(const struct tune_session *s, json_t *report)
{
    if (s->outcome == TUNE_BROKEN)
        return "The benchmark fails without any tuning, so nothing was written.";
    json_t *f = tutti_finding_new(s->findings, "tuning");
    if (s->outcome == TUNE_GAIN)
        return note_gain(s, report, f);
    return s->outcome == TUNE_NO_GAIN ? note_no_gain(s, f) : note_undecided(s, f);
}

static void add_workload(const struct tune_session *s, json_t *report)
{
    const struct verify_target *target = &s->workload.target;
    const struct verify_benchmark *b = &s->workload.benchmark;
    json_t *json = verify_target_json(target), *f = tutti_finding_new(s->findings, "workload");

    json_object_update_new(json, json_pack("{ss ss sI sI si si}", "benchmark", b->name, "type",
                                           b->type, "minimum_bytes", (json_int_t)b->min_bytes,
                                           "maximum_bytes", (json_int_t)b->max_bytes, "step_factor",
                                           b->factor, "iterations", b->rounds));
    json_object_set_new(report, "workload", json);
    tutti_put_str(report, "subject", b->name);
    tutti_put_real(report, "seconds", s->seconds);
    tutti_note(f, TUTTI_INFO, "%s", tune_workload_text(&s->workload));
    verify_target_cite(target, f);
    tutti_cite(f, "%s in %.0f s", tutti_plural(s->runs, "run"), s->seconds);
    if (!target->nvidia || !verify_target_shares(target))
        return;

    f = tutti_finding_new(s->findings, "shared-gpu");
    tutti_note(f, TUTTI_WARN, "the ranks share a GPU, so this does not carry over to a GPU a rank");
    tutti_why(f, "NVIDIA's ranks take turns on a GPU that they share, and before 2.30 they talk "
                 "over sockets. That sets the pace.");
    tutti_fix(f, "Tune on the machine that the job will run on. For ranks that do share a GPU, "
                 "--lib tutti is the faster library.");
}

void tune_summarise(const struct tune_session *s, json_t *report)
{
    add_workload(s, report);
    add_candidates(s, report);
    add_curves(s, report);
    note_noise(s, report);
    if (s->search.winner.settings)
        json_object_set_new(report, "confirmation", trial_json(&s->search.winner));

    const char *summary = note_outcome(s, report);
    tutti_put_str(tutti_object(report, "verdict"), "status", outcome_names[s->outcome]);
    tutti_put_str(tutti_object(report, "verdict"), "summary", summary);
}
