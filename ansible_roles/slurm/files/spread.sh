#!/bin/bash
# Usage, on the head: spread.sh NODE...
# Hands the list of nodes to those that are not in the play. Prints "changed" if any had another.
set -euo pipefail
cd /
lists=(etc/hpcstack/hosts etc/hpcstack/known_hosts etc/slurm/slurm.conf)
archive=$(tar -cz "${lists[@]}" | base64)

install_lists() {
    set -e
    new=$(mktemp -d)
    trap 'rm -r "$new"' EXIT
    base64 -d <<<"$archive" | tar -xz -C "$new"
    for list in "${lists[@]}"; do
        cmp -s "$new/$list" "/$list" || { cp "$new/$list" "/$list.new"; mv "/$list.new" "/$list"; echo changed; }
    done
    /usr/local/sbin/hpcstack-names
    [[ $(cat /etc/hpcstack/name) == login ]] || /usr/local/sbin/hpcstack-service slurmd /etc/slurm
}

script=$(mktemp)
trap 'rm "$script"' EXIT
{ declare -p lists archive; declare -f install_lists; echo install_lists; } >"$script"
# shellcheck disable=SC2016 # the inner shell expands them
printf '%s\n' "$@" | xargs -P 32 -n 1 bash -c \
    'runuser -u hpc -- ssh -oBatchMode=yes -oConnectTimeout=30 "$1" sudo bash <"$0" || ! echo "$1 did not take the list of nodes." >&2' \
    "$script"
