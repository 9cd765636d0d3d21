"""Which names `slurm.settings` takes. They are those of slurm.conf in Slurm 21.08 to 24.11."""

import re
from collections.abc import Iterator, Mapping

from hpcstack.spec.problems import Problem, nearest
from hpcstack.spec.values import shown

_FREE = """AccountingStorageTRES AccountingStoreFlags AcctGatherEnergyType AcctGatherFilesystemType
AcctGatherInterconnectType AcctGatherNodeFreq AcctGatherProfileType AllowSpecResourcesUsage AuthAltParameters
AuthAltTypes BatchStartTimeout BcastExclude BcastParameters CliFilterPlugins CommunicationParameters
CompleteWait CpuFreqDef CpuFreqGovernors DataParserParameters DebugFlags DefCpuPerGPU DefMemPerGPU
DependencyParameters DisableRootJobs EioTimeout EnforcePartLimits EpilogMsgTime EpilogSlurmctld
FairShareDampeningFactor FirstJobId GetEnvTimeout GpuFreqDef GroupUpdateForce GroupUpdateTime
HealthCheckInterval HealthCheckNodeState HealthCheckProgram InactiveLimit InteractiveStepOptions
JobAcctGatherFrequency JobAcctGatherParams JobAcctGatherType JobFileAppend JobRequeue KillOnBadExit KillWait
LaunchParameters Licenses LogTimeFormat MailDomain MaxArraySize MaxBatchRequeue MaxDBDMsgs MaxJobCount
MaxJobId MaxMemPerCPU MaxMemPerNode MaxStepCount MaxTasksPerNode MCSParameters MCSPlugin MessageTimeout
MinJobAge MpiParams OverTimeLimit PreemptExemptTime PreemptMode PreemptParameters PreemptType
PriorityCalcPeriod PriorityFavorSmall PriorityFlags PriorityMaxAge PriorityParameters PriorityWeightAge
PriorityWeightAssoc PriorityWeightFairshare PriorityWeightJobSize PriorityWeightPartition PriorityWeightQOS
PriorityWeightTRES PrivateData PrologEpilogTimeout PrologFlags PrologSlurmctld PropagatePrioProcess
PropagateResourceLimitsExcept RebootProgram ReconfigFlags RequeueExit RequeueExitHold ResvEpilog ResvOverRun
ResvProlog SchedulerParameters SchedulerTimeSlice SchedulerType ScronParameters SlurmctldDebug
SlurmctldLogFile SlurmctldParameters SlurmctldSyslogDebug SlurmctldTimeout SlurmdDebug SlurmdLogFile
SlurmdParameters SlurmdSyslogDebug SlurmdTimeout SlurmSchedLogFile SlurmSchedLogLevel SrunEpilog SrunPortRange
SrunProlog TaskEpilog TaskPluginParam TCPTimeout TopologyParam TrackWCKey UnkillableStepProgram
UnkillableStepTimeout VSizeFactor WaitTime X11Parameters"""
_OWNED = {
    "Use slurm.prolog or slurm.epilog.": "Prolog Epilog",
    "Use slurm.mail.": "MailProg",
    "Use pools and partitions.": """NodeName NodeSet PartitionName DownNodes FrontendName GresTypes
        MaxNodeCount""",
    "It follows from each pool's memory. A job can ask for another amount.": "DefMemPerCPU DefMemPerNode",
    "It follows from software.mpi.": "MpiDefault TaskProlog PropagateResourceLimits",
    "Use projects. Their budgets depend on it.": """AccountingStorageEnforce PriorityType
        PriorityDecayHalfLife PriorityUsageResetPeriod JobSubmitPlugins""",
    "Use a pool's max_count and idle_timeout.": """ResumeProgram ResumeFailProgram ResumeRate ResumeTimeout
        SuspendProgram SuspendRate SuspendTime SuspendTimeout SuspendExcNodes SuspendExcParts SuspendExcStates
        TreeWidth""",
    "Accounting and the run records depend on it.": """AccountingStorageType AccountingStorageHost
        AccountingStorageBackupHost AccountingStorageExternalHost AccountingStoragePort AccountingStorageUser
        AccountingStoragePass AccountingStorageParameters JobCompType JobCompLoc JobCompHost JobCompParams
        JobCompPass JobCompPort JobCompUser PlugStackConfig""",
    "Holding jobs to what they ask for depends on it.": """ProctrackType TaskPlugin SelectType
        SelectTypeParameters JobContainerType TmpFS UsePAM PrEpPlugins PrEpParameters""",
    "The nodes find and trust the controller by it.": """ClusterName SlurmctldHost SlurmctldAddr SlurmctldPort
        SlurmdPort ControlMachine ControlAddr BackupController BackupAddr AuthType AuthInfo CredType SlurmUser
        SlurmdUser StateSaveLocation SlurmdSpoolDir SlurmctldPidFile SlurmdPidFile PluginDir ReturnToService
        SlurmctldPrimaryOnProg SlurmctldPrimaryOffProg Include""",
    "It needs files or plugins that the nodes do not have.": """TopologyPlugin SwitchType SwitchParameters
        BurstBufferType NodeFeaturesPlugins FederationParameters""",
}
_SPELLINGS = {name.lower(): name for name in _FREE.split()}
_HINTS = {name.lower(): hint for hint, names in _OWNED.items() for name in names.split()}
# slurm.conf has no way to quote a quote, a comment or the end of a line.
_VALUE = re.compile(r'[^\x00-\x1f\x7f"#\\]{1,1000}')
_LISTS = """AccountingStorageTRES AccountingStoreFlags CommunicationParameters PriorityFlags PrivateData
PrologFlags PropagateResourceLimitsExcept SchedulerParameters SlurmctldParameters"""


def spell_settings(settings: Mapping[str, str]) -> dict[str, str]:
    """As slurm.conf has them. The role adds its own flags to those that are lists."""
    spelt = {_SPELLINGS[name.lower()]: value.strip() for name, value in settings.items()}
    return {
        name: value.replace(" ", "") if name in _LISTS.split() else f'"{value}"' if " " in value else value
        for name, value in spelt.items()
    }


def check_settings(settings: Mapping[str, str]) -> Iterator[Problem]:
    seen: dict[str, str] = {}
    for name, value in settings.items():
        path = ("slurm", "settings", name)
        if hint := _HINTS.get(name.lower()):
            yield Problem("setting-owned", path, f"hpcstack must own {name}.", hint)
        elif name.lower() not in _SPELLINGS:
            near = nearest(name, list(_SPELLINGS.values()))
            hint = f"Did you mean {near}?" if near else "`man slurm.conf` on the head lists them."
            yield Problem("setting-unknown", path, f"{shown(name)} is not a setting of slurm.conf.", hint)
        elif seen.setdefault(name.lower(), name) != name:
            message = f"Slurm ignores case, so this is {seen[name.lower()]} again."
            yield Problem("setting-repeated", path, message, "Keep one of the two.")
        elif not _VALUE.fullmatch(value.strip()):
            hint = "Write one line of at most 1,000 characters, with no double quote, # or backslash."
            yield Problem("setting-value", path, f"slurm.conf cannot hold {shown(value)}.", hint)
