# shellcheck shell=sh disable=SC2154

say() { printf 'tutti: setup: %s\n' "$*" >&2; }
step() { say "$* ..."; }
fail() { say "$*"; exit 1; }
need() { [ -e "$1" ] || fail "the packages did not bring $1"; }
# In the background, so that a signal need not wait for it.
run() { "$@" >&2 & wait $!; ended=$!; }

[ ! -e "$prefix/env.sh" ] || grep -q '^# Written by tutti setup' "$prefix/env.sh" ||
    fail "$prefix/env.sh is not ours to replace; choose another prefix"
mkdir -p "$prefix/stacks"
# Children inherit the lock, so one that outlives a killed script still keeps others out.
exec 9>>"$prefix/stacks/.lock"
flock -n -E 75 9 2>/dev/null || [ $? != 75 ] || fail "another setup is at work in $prefix"

# Until env.sh is replaced at the end, whatever the prefix had stays in use.
ended='' download=''
undo() {
    trap '' EXIT HUP INT TERM
    [ "${!:-}" = "$ended" ] || kill $! 2>/dev/null || :
    wait
    rm -f "$download"
    [ -e "$stack/complete" ] || rm -rf "$stack"
    fail "stopped; what $prefix had is still in use"
}
# Each trap undoes for itself. One that only exited could cut short an undo that had just begun.
trap undo EXIT HUP INT TERM
