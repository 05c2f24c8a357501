# shellcheck shell=sh disable=SC2154
for file in "$stack/env.sh" "$prefix/env.sh"; do
    [ "$(cat "$file" 2>/dev/null)" != "$(settings)" ] || continue
    settings >"$stack/draft"
    mv -f "$stack/draft" "$file"
done
rm -f "$download"
trap - EXIT HUP INT TERM
exec 9>&-
