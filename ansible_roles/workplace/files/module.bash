# shellcheck shell=bash disable=SC1090
# Written by hpcstack. Every Bash reads this, each rank's too, so Lmod is loaded only when it is first called.
if ! declare -F module >/dev/null; then
    hpcstack_load_lmod() {
        local - profile
        set +eux
        unset -f module ml hpcstack_load_lmod
        for profile in /etc/profile.d/{00-modulepath,lmod,modules,z-hpcstack-*}.sh; do
            [[ ! -r $profile ]] || source "$profile"
        done
    }
    module() { hpcstack_load_lmod && module "$@"; }
    ml() { hpcstack_load_lmod && ml "$@"; }
fi
