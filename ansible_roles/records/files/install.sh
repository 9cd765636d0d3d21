#!/bin/bash
# Usage: install.sh NAME TEXT [NAME TEXT]...    Builds and installs the meter from its sources, unless it is current.
set -euo pipefail
umask 022
target=/usr/local/lib/hpcstack
release=$(/usr/sbin/slurmd -V | awk '{ print $NF }')
sources=$(printf '%s\n' "$release" "$BASH_EXECUTION_STRING" "$@" | sha256sum)
libraries=(meter.so containment.so waits.so)
stamp() {
    echo "$sources"
    stat -c %a "${libraries[@]/#/$target/}"
    sha256sum "${libraries[@]/#/$target/}"
}
[[ $(cat $target/records.stamp 2>/dev/null) != "$(stamp 2>&1)" ]] || exit 0

cd "$(mktemp -d)"
trap 'rm -r "$PWD"' EXIT
for (( ; $#; )); do
    printf '%s\n' "$2" >"$1"
    shift 2
done
bash build.sh "$release" .

# By renaming, since running jobs have the libraries mapped.
mkdir -p $target
for file in "${libraries[@]}"; do
    install -m 755 "$file" "$target/$file.new"
    mv "$target/$file.new" "$target/$file"
done
# Only the head has ever run these files of 0.1.0, and there configure.sh takes over from them.
if [[ ! -d /var/spool/hpcstack-records ]]; then
    rm -f $target/{write_records.py,revive-jobs} /etc/systemd/system/hpcstack-{records.{path,service},supervisors.service}
fi
stamp >$target/records.stamp
echo changed
