#!/bin/bash
# Usage: configure.sh FOLDER SYSTEM MOUNTS    Starts the database and slurmdbd, and does not wait for them.
set -euo pipefail
umask 022
folder=$1 system=$2 mounts=$3

# Succeeds if the file had to change.
write() {
    text=$(cat)
    [[ $(cat "$1" 2>/dev/null) != "$text" ]] || return 1
    install -D "${@:2}" /dev/stdin "$1" <<<"$text" || exit
    echo changed
}

[[ -d $folder ]] || install -d -o slurm -g slurm -m 711 "$folder"
# Another system's MariaDB and slurmdbd may be too old for these files. The dump carries the jobs over.
written_by=$(cat "$folder/system" 2>/dev/null || echo "$system")
if [[ -d $folder/database && $written_by != "$system" ]]; then
    mv "$folder/database" "$folder/database.$written_by.$(date +%s)"
fi
write "$folder/system" -m 644 <<<"$system" || true

# The usual policy keeps MariaDB to its own folder.
/usr/local/sbin/hpcstack-permit mysqld_t

reload=
write /etc/systemd/system/hpcstack-database.service.d/folder.conf -m 644 <<END && reload=yes
[Unit]
RequiresMountsFor=$mounts

[Service]
Environment=FOLDER=$folder
END
write /etc/slurm/slurmdbd.conf -m 600 -o slurm -g slurm <<END && reload=yes
# Written by hpcstack.
AuthType=auth/munge
DbdHost=localhost
SlurmUser=slurm
PidFile=/run/slurmdbd/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageUser=slurm
END

stale=()
[[ -z $reload ]] || systemctl daemon-reload
for unit in hpcstack-database.service slurmdbd.service hpcstack-history.timer; do
    if ! systemctl is-enabled --quiet $unit; then
        systemctl enable --quiet --no-reload $unit
        echo changed
    fi
    if [[ $reload ]] || ! systemctl is-active --quiet $unit; then stale+=("$unit"); fi
done
if ((${#stale[@]})); then
    systemctl restart --no-block "${stale[@]}"
    echo changed
fi
