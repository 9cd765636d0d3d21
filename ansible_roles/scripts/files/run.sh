#!/bin/bash
# Usage: run.sh SCRIPT    Runs it, unless this very text has succeeded here. Prints "changed" if it ran.
set -euo pipefail
umask 022
done=/var/lib/hpcstack/scripts-run/${1##*/}
! cmp -s "$1" "$done" || exit 0
cd /
"$1" </dev/null >&2
install -D -m 600 "$1" "$done"
echo changed
