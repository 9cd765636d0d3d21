#!/bin/bash
# Keeps any one login from taking the memory, processes or CPU that Slurm and the database need.
set -euo pipefail
umask 022
changed=

write() {
    text="# Written by hpcstack."$'\n'$(cat)
    [[ $(cat "/etc/$1" 2>/dev/null) != "$text" ]] || return 0
    install -D -m 644 /dev/stdin "/etc/$1" <<<"$text"
    changed=changed
}

write systemd/system/user.slice.d/hpcstack.conf <<END
[Slice]
MemoryMax=85%
CPUWeight=25
END
write systemd/system/user-.slice.d/hpcstack.conf <<END
[Slice]
MemoryMax=70%
CPUWeight=100
END
# These hold where a node has no cgroup controllers, too.
write security/limits.d/90-hpcstack-logins.conf <<END
@hpcstack-users hard nproc 4096
END
[[ -z $changed ]] || systemctl daemon-reload
echo $changed
