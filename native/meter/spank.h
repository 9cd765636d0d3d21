/* The little that is needed of Slurm's spank.h, whose package would have to be pinned along with Slurm. */
enum { JOB_UID = 0, JOB_ID = 2, STEP_ID = 3, LOCAL_TASKS = 6, TASK_PID = 14, JOB_MEMORY = 26 };
#define EXTERN_STEP 0xfffffffc
int spank_remote(void *spank);
int spank_get_item(void *spank, int item, ...);
int spank_getenv(void *spank, const char *name, char *value, int size);
int spank_setenv(void *spank, const char *name, const char *value, int overwrite);
const char plugin_type[] = "spank";
const unsigned plugin_version = SLURM_VERSION;

#define UNUSED __attribute__((unused))
