/* A Slurm plugin (SPANK) that does for a job what Slurm's cgroup plugins cannot do on this node.
 *
 * With the argument `track`, it puts all of a job's tasks into a cgroup of its own, which needs no controller,
 * and kills what is left there when the job ends. sshd adds the job's logins.
 *
 * It always holds the job to its memory. Slurm's own OverMemoryKill looks at each step alone, and ends the job
 * as FAILED. This adds up all that is in the job's cgroup, and ends it as OUT_OF_MEMORY. With the argument
 * `private`, shared memory is left out, since mapped files of the scratch tier count as that.
 */
#define _GNU_SOURCE
#include <ftw.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "spank.h"

/* From slurm.h. Slurm takes this status to mean that the kernel ended the job for want of memory. */
enum { SIG_OOM = 253 };
int slurm_complete_job(uint32_t job, uint32_t status);
int slurm_notify_job(uint32_t job, char *message);
const char plugin_name[] = "hpcstack-containment";

#define OWN_CGROUPS "/sys/fs/cgroup/hpcstack-jobs"

static uint32_t job, step;
static uint64_t limit_mib, total_kib;
static int tracking, private_only, exactly, watching, stop;
static char cgroup[4096];
static pthread_t watcher;

/* The quick figures count a page once for each process that maps it. The exact ones are slow to read. */
static uint64_t kibibytes_of(int pid) {
    char path[64], line[256];
    uint64_t total = 0, size;
    snprintf(path, sizeof path, "/proc/%d/%s", pid, exactly ? "smaps_rollup" : "status");
    FILE *file = fopen(path, "re");
    while (file && fgets(line, sizeof line, file))
        if (sscanf(line, exactly ? "Pss_Anon: %" SCNu64 : "RssAnon: %" SCNu64, &size) == 1 ||
            (!private_only && sscanf(line, exactly ? "Pss_Shmem: %" SCNu64 : "RssShmem: %" SCNu64, &size) == 1))
            total += size;
    if (file) fclose(file);
    return total;
}

static int add_processes(const char *path, UNUSED const struct stat *about, UNUSED int kind, struct FTW *place) {
    if (strcmp(path + place->base, "cgroup.procs") || strstr(path, "/slurm/cgroup.procs")) return 0;
    FILE *pids = fopen(path, "re");
    for (int pid; pids && fscanf(pids, "%d", &pid) == 1;) total_kib += kibibytes_of(pid);
    if (pids) fclose(pids);
    return 0;
}

static int is_over(int exact) {
    exactly = exact;
    total_kib = 0;
    nftw(cgroup, add_processes, 16, FTW_PHYS);
    return total_kib > limit_mib << 10;
}

static void *watch(void *unused) {
    struct pollfd stopped = {stop, POLLIN, 0};
    for (int pause = 250; poll(&stopped, 1, pause) <= 0;) {
        if (pause < 1000) pause += 25;
        if (!is_over(0)) continue;
        if (!is_over(1)) {
            pause = 3000;
            continue;
        }
        char message[128];
        snprintf(message, sizeof message, "Out of memory: the job holds %" PRIu64 " MiB on a node where it asked for %" PRIu64 ".",
                 total_kib >> 10, limit_mib);
        slurm_notify_job(job, message);
        if (!slurm_complete_job(job, SIG_OOM)) break;
    }
    return unused;
}

/* slurmstepd is below the job's cgroup, in version 2 or in version 1's freezer. */
static int find_cgroup(void) {
    static const char *mounts[] = {"/sys/fs/cgroup", "/sys/fs/cgroup/freezer"};
    char line[2048], *name;
    int found = 0;
    FILE *own = fopen("/proc/self/cgroup", "re");
    while (own && !found && fgets(line, sizeof line, own)) {
        if (!(name = strstr(line, "/job_"))) continue;
        name[1 + strcspn(name + 1, "/\n")] = 0;
        for (size_t i = 0; i < sizeof mounts / sizeof *mounts && !found; i++) {
            snprintf(cgroup, sizeof cgroup, "%s%s", mounts[i], strchr(line, '/'));
            found = !access(cgroup, F_OK);
        }
    }
    if (own) fclose(own);
    return found;
}

static FILE *open_processes(const char *mode) {
    char path[sizeof cgroup + 16];
    snprintf(path, sizeof path, "%s/cgroup.procs", cgroup);
    return fopen(path, mode);
}

static void join_cgroup(pid_t task) {
    FILE *pids = open_processes("we");
    if (!pids) return;
    fprintf(pids, "%d", task);
    fclose(pids);
}

/* Until it is empty, since a process may fork meanwhile. One that hangs in the kernel dies when it wakes. */
static void remove_cgroup(void) {
    for (int round = 0; round < 500 && rmdir(cgroup); round++) {
        FILE *pids = open_processes("re");
        if (!pids) return;
        for (int pid; fscanf(pids, "%d", &pid) == 1;)
            if (pid > 1) kill(pid, SIGKILL);
        fclose(pids);
        usleep(10000);
    }
}

int slurm_spank_init(void *spank, int count, char **arguments) {
    if (spank_remote(spank) != 1 || spank_get_item(spank, JOB_ID, &job) || spank_get_item(spank, STEP_ID, &step)) return 0;
    for (int i = 0; i < count; i++) {
        tracking |= !strcmp(arguments[i], "track");
        private_only |= !strcmp(arguments[i], "private");
    }
    snprintf(cgroup, sizeof cgroup, OWN_CGROUPS "/job_%u", job);
    if (tracking && step == EXTERN_STEP) {
        mkdir(OWN_CGROUPS, 0755);
        mkdir(cgroup, 0755);
    }
    return 0;
}

/* A task waits for this before it starts its program. The extern step lasts as long as the job is on the node. */
int slurm_spank_task_post_fork(void *spank, UNUSED int count, UNUSED char **arguments) {
    sigset_t all, before;
    pid_t task;
    if (step != EXTERN_STEP) {
        if (tracking && !spank_get_item(spank, TASK_PID, &task)) join_cgroup(task);
        return 0;
    }
    if (spank_get_item(spank, JOB_MEMORY, &limit_mib) || !limit_mib || !(tracking || find_cgroup()) ||
        (stop = eventfd(0, EFD_CLOEXEC)) < 0)
        return 0;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    watching = !pthread_create(&watcher, NULL, watch, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return 0;
}

/* The extern step has waited for the others. */
int slurm_spank_exit(UNUSED void *spank, UNUSED int count, UNUSED char **arguments) {
    if (watching && !eventfd_write(stop, 1)) pthread_join(watcher, NULL);
    /* In a child, since slurmstepd crashes if it is still here when a login that it has adopted ends. */
    if (tracking && step == EXTERN_STEP && rmdir(cgroup) && fork() == 0) {
        remove_cgroup();
        _exit(0);
    }
    return 0;
}
