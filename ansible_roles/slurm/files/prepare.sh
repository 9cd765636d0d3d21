#!/bin/sh
# Usage: prepare.sh controller STATE_FOLDER SYSTEM, prepare.sh worker NODE, or prepare.sh client
# Prints Slurm's version and the node's hardware as NAME=VALUE words. Then readies the node for its own Slurm
# daemon and turns off any other, and prints "changed" if that did anything.
set -eu
version=$(/usr/sbin/slurmd -V)
echo "Version=${version##* }"
/usr/sbin/slurmd -C
echo "RootDisk=$(df --block-size=1M --output=size /var/tmp | tail -n 1 | tr -d ' ')"
# Slurm's plugin for version 2 refuses a kernel that has hierarchies of version 1 as well.
if [ -d /sys/fs/cgroup/freezer ]; then
    echo "CgroupVersion=1 CgroupControllers=$(cd /sys/fs/cgroup && echo * | tr ' ' ,)"
elif [ "$(head -c 3 /proc/self/cgroup)" = 0:: ]; then
    echo "CgroupVersion=2 CgroupControllers=freezer,$(tr ' ' , </sys/fs/cgroup/cgroup.controllers)"
else
    echo "CgroupVersion=hybrid CgroupControllers=freezer"
fi

# systemctl disable would reload systemd three times, for the sake of an init script.
turn_off() {
    link=/etc/systemd/system/multi-user.target.wants/$1.service
    if [ -L "$link" ]; then
        rm "$link"
        systemctl stop "$1"
        echo changed
    fi
}

if [ "$1" = client ]; then
    turn_off slurmctld
    turn_off slurmd
    exit
fi

if [ "$1" = worker ]; then
    turn_off slurmctld
    # A new node has no slurmd to adopt, and is spared starting Python.
    [ -e /etc/systemd/system/slurmd.service.d/hpcstack.conf ] || exit 0
    exec /usr/local/bin/hpcstack-node admin adopt-slurmd "$2"
fi

state=$2 system=$3
# The Slurm of another system could not read this state, and would not start.
written_by=$(cat "$state.system" 2>/dev/null || echo "$system")
if [ -d "$state" ] && [ "$written_by" != "$system" ]; then
    mv "$state" "$state.$written_by.$(date +%s)"
fi
if [ ! -d "$state" ]; then
    install -d -o slurm -g slurm -m 700 "$state"
    echo changed
fi
echo "$system" >"$state.system"
turn_off slurmd
