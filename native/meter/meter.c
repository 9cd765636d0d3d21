/* A Slurm plugin (SPANK) that measures each step on each node, and appends a line of JSON to FOLDER/JOB/NODE.
 * The line is a StepUsage of hpcstack/node/protocol/records.py.
 *
 * It runs as root inside slurmstepd, so it reads only what the kernel says and the two numbers in waits.h.
 * Nothing here may fail a job: what cannot be measured is left out.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "spank.h"
#include "waits.h"

const char plugin_name[] = "hpcstack-meter";

/* Slurm's task prolog preloads this, from the role mpi, only while LD_PRELOAD is empty. */
#define MPI_PRELOAD "/usr/local/lib/hpcstack-finalize.so"
#define EACH(item, array) for (__typeof__(&array[0]) item = array; item < array + sizeof array / sizeof *array; item++)

static struct {
    const char *name;
    int type, config, file;
} counters[] = {
    {"cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES, -1},
    {"instructions", PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS, -1},
    {"cache-misses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_MISSES, -1},
    {"branch-misses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES, -1},
};
static int measuring, sampling, stop;
static uid_t user;
static pthread_t sampler;
static Waits *waits;
static double began, began_steady;
static uint64_t memory, sent_before;

static double seconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static char *slurp(const char *path, char *text, size_t size) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = file < 0 ? 0 : read(file, text, size - 1);
    if (file >= 0) close(file);
    text[length > 0 ? length : 0] = 0;
    return text;
}

/* RDMA goes past the kernel's interfaces. A member of a bond, or IP over InfiniBand, would count twice. */
static uint64_t bytes_sent(void) {
    static const struct {
        const char *pattern;
        int unit;
    } sources[] = {
        {"/sys/class/net/*/statistics/tx_bytes", 1},
        {"/sys/class/infiniband/*/ports/*/counters/port_xmit_data", 4},
        {"/sys/class/infiniband/*/ports/*/hw_counters/tx_bytes", 1},
    };
    uint64_t total = 0;
    EACH(source, sources) {
        glob_t found;
        if (glob(source->pattern, GLOB_NOSORT, NULL, &found)) continue;
        for (char **path = found.gl_pathv; *path; path++) {
            char text[32], other[512];
            int folder = strrchr(*path, '/') - *path;
            if (source == sources) {
                snprintf(other, sizeof other, "%.*s/../type", folder, *path);
                if (atoi(slurp(other, text, sizeof text)) != 1) continue; /* not Ethernet */
                snprintf(other, sizeof other, "%.*s/../master", folder, *path);
                if (!access(other, F_OK)) continue;
            }
            total += source->unit * strtoull(slurp(*path, text, sizeof text), NULL, 10);
        }
        globfree(&found);
    }
    return total;
}

/* Its parent, or 0. */
static int parent_of(int pid) {
    char path[64], text[512];
    int parent;
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    char *after_name = strrchr(slurp(path, text, sizeof text), ')');
    return after_name && sscanf(after_name, ") %*c %d", &parent) == 1 ? parent : 0;
}

static uint64_t size_in(const char *status, const char *label) {
    const char *line = strstr(status, label);
    return line ? 1024 * strtoull(line + strlen(label), NULL, 10) : 0;
}

/* Adds up each process's own peak, so that a spike between samples counts. Libraries count once.
 * Accounting has only samples of each task, and no node's total. */
static void sample(void) {
    uint64_t own = 0, libraries = 0;
    DIR *processes = opendir("/proc");
    for (struct dirent *entry; processes && (entry = readdir(processes));) {
        char path[64], status[4096];
        struct stat about;
        int pid = atoi(entry->d_name);
        if (!pid || fstatat(dirfd(processes), entry->d_name, &about, 0) || about.st_uid != user) continue;
        int above = parent_of(pid);
        for (int hops = 0; above > 1 && above != getpid() && hops < 100; hops++) above = parent_of(above);
        if (above != getpid()) continue;
        snprintf(path, sizeof path, "/proc/%d/status", pid);
        uint64_t peak = size_in(slurp(path, status, sizeof status), "\nVmHWM:"), files = size_in(status, "\nRssFile:");
        if (peak > files) own += peak - files;
        if (files > libraries) libraries = files;
    }
    if (processes) closedir(processes);
    if (own + libraries > memory) memory = own + libraries;
}

/* Less often as the step gets older, and never for more than 1/400 of one core's time. */
static void *keep_sampling(void *unused) {
    struct pollfd stopped = {stop, POLLIN, 0};
    for (double pause = 0.1; poll(&stopped, 1, pause * 1000) <= 0;) {
        double before = seconds(CLOCK_THREAD_CPUTIME_ID);
        sample();
        double least = 400 * (seconds(CLOCK_THREAD_CPUTIME_ID) - before);
        pause = 0.1 + (seconds(CLOCK_MONOTONIC) - began_steady) / 20;
        if (pause > 5) pause = 5;
        if (pause < least) pause = least;
    }
    return unused;
}

static void share_waits(void) {
    struct shmid_ds about;
    int id = shmget(WAITS_KEY(getpid()), sizeof *waits, IPC_CREAT | IPC_EXCL | 0600);
    Waits *made = shmat(id, NULL, 0);
    if (made == (void *)-1 || shmctl(id, IPC_STAT, &about)) return;
    waits = made;
    waits->mark = WAITS_MARK;
    about.shm_perm.uid = user;
    shmctl(id, IPC_SET, &about);
}

int slurm_spank_init(void *spank, int count, UNUSED char **arguments) {
    char wanted[8] = "";
    uint32_t step;
    if (spank_remote(spank) != 1 || count != 1 || spank_get_item(spank, JOB_UID, &user)) return 0;
    if (spank_get_item(spank, STEP_ID, &step) || step == EXTERN_STEP) return 0;
    spank_getenv(spank, "HPCSTACK_METER", wanted, sizeof wanted);
    if (!strcmp(wanted, "0")) return 0;
    measuring = 1;
    began = seconds(CLOCK_REALTIME);
    began_steady = seconds(CLOCK_MONOTONIC);
    sent_before = bytes_sent();
    share_waits();
    /* The tasks inherit these, and each starts counting as it starts its program. */
    EACH(counter, counters) {
        struct perf_event_attr event = {
            .size = sizeof event, .type = counter->type, .config = counter->config,
            .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
            .disabled = 1, .inherit = 1, .enable_on_exec = 1, .exclude_kernel = 1, .exclude_hv = 1,
        };
        counter->file = syscall(SYS_perf_event_open, &event, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
    }
    return 0;
}

/* Last in the list, so that a user's own profiler sees each call first. */
int slurm_spank_task_init(void *spank, UNUSED int count, UNUSED char **arguments) {
    static char old[1 << 17], new[sizeof old + sizeof WAITS_LIBRARY]; /* Linux's limit for one variable */
    if (!waits) return 0;
    spank_getenv(spank, "LD_PRELOAD", old, sizeof old);
    if (strstr(old, WAITS_LIBRARY)) return 0;
    if (!*old && !access(MPI_PRELOAD, R_OK)) strcpy(old, MPI_PRELOAD);
    snprintf(new, sizeof new, "%s%s" WAITS_LIBRARY, old, *old ? ":" : "");
    spank_setenv(spank, "LD_PRELOAD", new, 1);
    return 0;
}

int slurm_spank_task_post_fork(UNUSED void *spank, UNUSED int count, UNUSED char **arguments) {
    sigset_t all, before;
    if (!measuring || sampling || (stop = eventfd(0, EFD_CLOEXEC)) < 0) return 0;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    sampling = !pthread_create(&sampler, NULL, keep_sampling, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return 0;
}

static void describe(FILE *line, uint32_t step, uint32_t tasks) {
    struct rusage used;
    getrusage(RUSAGE_CHILDREN, &used);
    uint64_t largest = used.ru_maxrss * UINT64_C(1024);
    fprintf(line, "{\"step\": %u, \"tasks\": %u, \"began\": %.3f, \"seconds\": %.3f, ", step, tasks, began,
            seconds(CLOCK_MONOTONIC) - began_steady);
    fprintf(line, "\"memory\": %" PRIu64 ", \"sent\": [%" PRIu64 ", %" PRIu64 "], ", largest > memory ? largest : memory,
            sent_before, bytes_sent());
    fprintf(line, "\"waited\": %" PRIu64 ", \"lived\": %" PRIu64 ", \"counters\": {", waits ? waits->waited : 0,
            waits ? waits->lived : 0);
    /* Not from perf, whose first event on a node holds up the step for 10 ms or more. */
    fprintf(line, "\"page-faults\": %ld", used.ru_minflt + used.ru_majflt);
    EACH(counter, counters) {
        struct { uint64_t value, enabled, running; } got;
        if (counter->file < 0 || read(counter->file, &got, sizeof got) != sizeof got || !got.running) continue;
        fprintf(line, ", \"%s\": %.0f", counter->name, (double)got.value * got.enabled / got.running);
    }
    fputs("}}\n", line);
}

int slurm_spank_exit(void *spank, UNUSED int count, char **arguments) {
    char path[4096], node[256] = "";
    uint32_t job, step, tasks = 0;
    if (sampling && !eventfd_write(stop, 1)) pthread_join(sampler, NULL);
    if (waits) shmctl(shmget(WAITS_KEY(getpid()), 0, 0), IPC_RMID, NULL);
    if (!sampling || spank_get_item(spank, JOB_ID, &job) || spank_get_item(spank, STEP_ID, &step)) return 0;
    spank_get_item(spank, LOCAL_TASKS, &tasks);
    gethostname(node, sizeof node - 1);
    snprintf(path, sizeof path, "%s/%u", arguments[0], job);
    mkdir(path, 0700);
    snprintf(path, sizeof path, "%s/%u/%s", arguments[0], job, node);
    FILE *line = fopen(path, "ae"); /* one write, so that steps which end together do not mix */
    if (!line) return 0;
    describe(line, step, tasks);
    fclose(line);
    return 0;
}
