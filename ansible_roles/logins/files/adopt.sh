#!/bin/bash
# Usage: adopt.sh newest|allow    Has sshd put a user's login into their job here, and refuse it if they have none.
# The argument is pam_slurm_adopt's choice among several jobs. `newest` needs Slurm's cgroups.
set -euo pipefail
umask 022
cd /etc/pam.d
adopt="pam_slurm_adopt.so nodename=$(cat /etc/hpcstack/name) action_unknown=$1"

# The usual policy keeps sshd from slurmstepd's socket.
/usr/local/sbin/hpcstack-permit sshd_t

write() {
    text=$(cat)
    [[ $(cat "$1" 2>/dev/null) != "$text" ]] || return 0
    install -m "$2" /dev/stdin "$1.new" <<<"$text"
    mv "$1.new" "$1"
    echo changed
}

write /usr/local/sbin/hpcstack-login-is 755 <<'END'
#!/bin/sh
# Usage, from PAM: hpcstack-login-is admin|from-job|in-job
PATH=/usr/bin:/bin
case $1 in
admin) [ "$PAM_USER" = hpc ] || grep -qsxF "$PAM_USER ALL=(ALL) NOPASSWD: ALL" /etc/sudoers.d/hpcstack-admins ;;
from-job) { cat /etc/hpcstack/hosts && echo "127.0.0.1 -" && echo "::1 -"; } |
    awk -v from="$PAM_RHOST" '$1 == from && $2 ~ /-/ { found = 1 } END { exit !found }' ;;
in-job) # pam_slurm_adopt has named the job. Where Slurm has no cgroups, sshd joins that of containment.so.
    if [ -z "${SLURM_JOB_ID-}" ] && [ -d /sys/fs/cgroup/hpcstack-jobs ] && [ "$PAM_TYPE" = open_session ]; then
        if "$0" admin; then "$0" from-job; else id -nG "$PAM_USER" | grep -qw hpcstack-users; fi || exit
        SLURM_JOB_ID=$(squeue -h -t running -w "$(cat /etc/hpcstack/name)" -u "$PAM_USER" --sort=-S -o %A | head -n 1)
    fi
    [ -n "${SLURM_JOB_ID-}" ] || exit
    [ ! -d "/sys/fs/cgroup/hpcstack-jobs/job_$SLURM_JOB_ID" ] || echo $PPID >"/sys/fs/cgroup/hpcstack-jobs/job_$SLURM_JOB_ID/cgroup.procs" ;;
esac
END

# The host's own accounts are left alone. An admin needs no job, and joins one only when coming from a pool node.
write hpcstack-account 644 <<END
# Written by hpcstack.
account [success=2 default=ignore] pam_exec.so quiet /usr/local/sbin/hpcstack-login-is admin
account [success=3 default=ignore] pam_succeed_if.so quiet user notingroup hpcstack-users
account [success=2 default=die] $adopt action_no_jobs=deny action_adopt_failure=deny action_generic_failure=deny
account [success=ignore default=1] pam_exec.so quiet /usr/local/sbin/hpcstack-login-is from-job
account [default=ignore] $adopt action_no_jobs=ignore
account required pam_permit.so
END

# pam_systemd would move the login out of the job again.
[[ -e common-session ]] && usual=common-session || usual=password-auth
{
    echo "# Written by hpcstack, from $usual."
    sed -E '/^-?session.*pam_systemd\.so/i session [success=1 default=ignore] pam_exec.so quiet /usr/local/sbin/hpcstack-login-is in-job' "$usual"
    grep -q pam_systemd "$usual" || echo "session optional pam_exec.so quiet /usr/local/sbin/hpcstack-login-is in-job"
} | write hpcstack-session 644

# Ahead of the system's own rules, one of which may be `sufficient`.
sed -E -e "s/^(@include|session\s+include)(\s+)$usual\s*$/\1\2hpcstack-session/" -e '/hpcstack-account/d' sshd |
    awk '/^(-?account|@include common-account)/ && !done++ { print "account include hpcstack-account" } 1' |
    write sshd 644
