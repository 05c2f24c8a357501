#include "tune/search.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    ROUNDS = 3,
    MOST_PROMISING = 4,
    RESERVED_RUNS = 2 * TUNE_MOST_PAIRS,
};

static int compare_ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double tune_median(double *values, int count)
{
    qsort(values, count, sizeof(*values), compare_ascending);
    return count ? sqrt(values[count / 2] * values[(count - 1) / 2]) : 0;
}

double tune_trial_gain(const struct tune_trial *trial)
{
    struct tune_trial copy = *trial;
    return trial->failed ? 0 : tune_median(copy.gains, copy.pairs);
}

int tune_trial_wins(const struct tune_trial *trial)
{
    int wins = 0;
    for (int i = 0; i < trial->pairs; i++)
        wins += trial->gains[i] > 1;
    return wins;
}

static double search_is_spent(const struct tune_search *s)
{
    return s->machine.seconds_spent(s->machine.arg);
}

/* Returns 0 if it gave no time. */
static double search_run(struct tune_search *s, struct tune_trial *trial)
{
    double time = 0, start = search_is_spent(s);
    if (s->out_of_time || s->baseline.failed || s->second_baseline.failed)
        return 0;

    tune_result result = s->machine.time(s->machine.arg, trial, &time);
    s->out_of_time = result == TUNE_OUT_OF_TIME;
    trial->failed = result == TUNE_FAILED;
    if (result == TUNE_TIMED && !trial->settings)
        s->run_seconds = (s->run_seconds + search_is_spent(s) - start) / 2;
    return result == TUNE_TIMED ? time : 0;
}

/* Screening leaves time to confirm, but gets half of a budget that is too short for both. */
static bool may_screen(const struct tune_search *s)
{
    return search_is_spent(s) + 2 * s->run_seconds <=
           fmax(s->budget / 2, s->budget - RESERVED_RUNS * s->run_seconds);
}

/* `*before` is the time of the default's run that has just ended, or 0. */
static void search_screen(struct tune_search *s, struct tune_trial *trial, double *before)
{
    if (trial->failed || !may_screen(s) || (!*before && !(*before = search_run(s, &s->baseline))))
        return;

    double time = search_run(s, trial), after = time ? search_run(s, &s->baseline) : 0;
    if (after)
        trial->gains[trial->pairs++] = sqrt(*before * after) / time;
    if (after && s->change_count < TUNE_MOST_TRIALS)
        s->changes[s->change_count++] = fmax(*before / after, after / *before);
    *before = after;
}

/* One of each knob in turn, so that a short budget sees the likeliest of each. */
static void list_trials(struct tune_search *s, const struct tune_knob *knobs, int count)
{
    bool ended[TUNE_MOST_KNOBS] = {0};
    for (int place = 0, left = count; left; place++) {
        for (int knob = 0; knob < count; knob++) {
            const char *setting = ended[knob] ? NULL : knobs[knob].settings[place];
            left -= !setting && !ended[knob];
            ended[knob] = !setting;
            if (setting && s->trial_count < TUNE_MOST_TRIALS - TUNE_MOST_KNOBS)
                s->trials[s->trial_count++] =
                    (struct tune_trial){verify_concat(TUTTI_LIST(setting), NULL), .knob = knob};
        }
    }
}

/* The best trial that reaches `least` and is not yet `taken`, which it then is. Or NULL. */
static struct tune_trial *take_best(struct tune_search *s, double least, bool *taken)
{
    struct tune_trial *best = NULL;
    for (int i = 0; i < s->trial_count; i++) {
        if (!taken[i] && tune_trial_gain(&s->trials[i]) >= least) {
            best = &s->trials[i];
            least = tune_trial_gain(best);
        }
    }

    if (best)
        taken[best - s->trials] = true;
    return best;
}

static void screen_all(struct tune_search *s, double *before)
{
    for (int i = 0; i < s->trial_count; i++)
        search_screen(s, &s->trials[i], before);

    for (int round = 1; round < ROUNDS; round++) {
        bool taken[TUNE_MOST_TRIALS] = {0};
        for (int i = 0; i < MOST_PROMISING; i++) {
            struct tune_trial *trial = take_best(s, sqrt(s->least_gain), taken);
            if (!trial)
                break;
            search_screen(s, trial, before);
        }
    }
}

static const struct tune_trial *search_combine(struct tune_search *s, double *before)
{
    bool taken[TUNE_MOST_TRIALS] = {0}, turned[TUNE_MOST_KNOBS] = {0};
    struct tune_trial *best = take_best(s, s->least_gain, taken), *next;
    if (!best)
        return NULL;

    turned[best->knob] = true;
    while ((next = take_best(s, s->least_gain, taken)) && may_screen(s)) {
        if (turned[next->knob])
            continue;
        turned[next->knob] = taken[s->trial_count] = true;
        struct tune_trial *both = &s->trials[s->trial_count++];
        *both = (struct tune_trial){.settings = verify_concat(best->settings, next->settings)};
        for (int round = 0; round < ROUNDS; round++)
            search_screen(s, both, before);
        if (tune_trial_gain(both) >= tune_trial_gain(best) * sqrt(s->least_gain))
            best = both;
    }

    return best;
}

static tune_outcome search_confirm(struct tune_search *s)
{
    struct tune_trial *winner = &s->winner, *order[] = {winner, &s->second_baseline};
    for (int losses = 0; winner->pairs < (losses ? TUNE_MOST_PAIRS : TUNE_CLEAN_PAIRS);) {
        double times[2];
        for (int i = 0; i < 2; i++) {
            int turn = (i + winner->pairs) % 2;
            if (!(times[turn] = search_run(s, order[turn])))
                return winner->failed ? TUNE_NO_GAIN : TUNE_UNDECIDED;
        }
        winner->gains[winner->pairs++] = times[1] / times[0];
        losses = winner->pairs - tune_trial_wins(winner);
        if (losses > 1)
            return TUNE_NO_GAIN;
    }

    return tune_trial_gain(winner) >= s->least_gain ? TUNE_GAIN : TUNE_NO_GAIN;
}

static bool tried_any(const struct tune_search *s)
{
    for (int i = 0; i < s->trial_count; i++)
        if (s->trials[i].pairs || s->trials[i].failed)
            return true;
    return false;
}

tune_outcome tune_search_run(struct tune_search *s, const struct tune_knob *knobs, int count)
{
    double before = 0;
    list_trials(s, knobs, count);
    screen_all(s, &before);

    const struct tune_trial *best = search_combine(s, &before);
    s->winner.settings = best ? best->settings : NULL;
    tune_outcome outcome = TUNE_UNDECIDED;
    if (best)
        outcome = search_confirm(s);
    else if (tried_any(s))
        outcome = TUNE_NO_GAIN;

    return s->baseline.failed || s->second_baseline.failed ? TUNE_BROKEN : outcome;
}

double tune_search_noise(const struct tune_search *s)
{
    double changes[TUNE_MOST_TRIALS];
    return tune_median(memcpy(changes, s->changes, sizeof(changes)), s->change_count);
}

double tune_search_need(const struct tune_search *s)
{
    return s->run_seconds * (2 * (s->trial_count + ROUNDS * MOST_PROMISING) + RESERVED_RUNS);
}
