# shellcheck shell=sh disable=SC2154

# The system's packages. No driver is among them.
as_root() {
    [ "$(id -u)" = 0 ] || set -- sudo "$@"
    "$@" </dev/null >&2
}
fetch() {
    download=$(mktemp)
    command -v curl >/dev/null || fail 'this needs curl'
    run curl --fail --silent --show-error --location --output "$download" "$1"
}
