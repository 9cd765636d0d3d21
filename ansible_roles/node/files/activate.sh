#!/bin/sh
# Usage: activate.sh ARCHIVE [COMMAND...]
# Points hpcstack-node at the archive, gives each command a launcher, and removes versions long out of use.
set -eu
archive=$1 node=/usr/local/bin/hpcstack-node
shift

# By renaming, since a job may start the launcher at any moment. Fails if it is as it should be.
# Bash hands on the exported functions that dash drops, and with -p reads neither them nor BASH_ENV.
write_launcher() {
    text="#!/bin/bash -p
exec $2 \"\$@\""
    [ ! -x "$1" ] || [ "$(cat "$1")" != "$text" ] || return 1
    { printf '%s\n' "$text" >"$1.new" && chmod 755 "$1.new" && mv "$1.new" "$1"; } || exit
    echo changed
}

previous=$(grep -so '/[^ ]*\.pyz' $node) || true
# Not a link: Python opens the archive by its path at each import, which must not give it another version.
if write_launcher $node "/usr/bin/python3 -IS $archive" && [ -n "$previous" ]; then
    # An archive's time says when it was last the current one.
    touch -c "$previous" "$archive"
    find "${archive%/*}" -name '*.pyz' -mtime +90 | while read -r old; do
        grep -qsF "$old" /proc/[0-9]*/cmdline || rm "$old"
    done
fi
for command; do
    write_launcher "/usr/local/bin/hpcstack-$command" "$node $command" || true
done
