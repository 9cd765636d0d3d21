"""AWS ParallelCluster 3. Its defaults are those of release 3.16."""

import re

from hpcstack.providers.aws.parallelcluster import access, pools, storage, tags
from hpcstack.providers.importing.draft import Draft, FileFormat
from hpcstack.providers.importing.source import Value

_REASONS = {
    r"\.CustomActions\.": "Put the script in an Ansible role, and list that in software.roles.",
    r"^DirectoryService\.": "hpcstack joins no directory. List each person and their SSH keys in `users`.",
    r"^LoginNodes\.": "There is at most one login node, in the head's subnet and open to the same addresses.",
    r"\.CustomAmi$": "A ParallelCluster image has its own Slurm. `image` takes a plain image of `os`.",
    r"\.Ssh\.KeyName$": "hpcstack uses your own SSH key, not an EC2 key pair.",
    r"\.PlacementGroup\.": "hpcstack makes placement groups itself.",
    r"SecurityGroups": "hpcstack makes its own security groups.",
    r"(^|\.)Iam\.": "Nodes can reach only the buckets in access.buckets.",
    r"(^|\.)Imds\.": "Nodes always require IMDSv2.",
    r"\.(ElasticIp|AssignPublicIp)$": "Public addresses follow from network.egress.",
    r"\.Proxy\.": "hpcstack sets up no proxy, so the subnet needs a route to the internet.",
    r"Settings\.(SnapshotId|VolumeId|BackupId)$": "The new volume starts EMPTY. Copy the data to it.",
    r"\.(ExportPath|AutoExportPolicy)": "Nothing is written back to the bucket.",
    r"\.DataRepositoryAssociations\[[1-9]": "A Lustre file system shows one bucket: the first.",
    r"\.(RootVolume|EbsSettings)\.(VolumeType|Iops|Throughput|Encrypted)$": "Volumes are encrypted gp3.",
    r"\.EfsSettings\.(\w*Throughput\w*|Encrypted)$": "A new EFS is encrypted, with elastic throughput.",
    r"\.(DeploymentType|PerUnitStorageThroughput)$": "A new Lustre is Persistent 2, at 125 MB/s per TiB.",
    r"FsxLustreSettings\.StorageType$": "A new Lustre is on SSD, which costs more than HDD.",
    r"\.(StorageCapacity|ImportPath|AutomaticBackupRetentionDays)$": "It is mounted by its id, as it is.",
    r"\.AccessPointId$": "The WHOLE file system is mounted, not the access point's folder.",
    r"\.KmsKeyId$": "New storage is encrypted with the account's default key.",
    r"^SharedStorage.*\.DeletionPolicy$": "`destroy` deletes what hpcstack made, after a last backup.",
    r"^Monitoring\.": "Nothing is sent to CloudWatch. `software.monitoring: prometheus` keeps metrics.",
    r"\.(Database|ExternalSlurmdbd)\.": "There is no slurmdbd. `hpcstack runs list` shows past jobs.",
    r"\.ScaledownIdletime$": "No pool can grow.",
    r"\.ScalingStrategy$": "A job gets all of its new nodes, or none.",
    r"\.AllocationStrategy$": "Types are tried in the order of the pool's fallbacks.",
    r"\.CapacityReservationResourceGroupArn$": "`reservation` takes the id of one reservation, not a group.",
    r"\.CapacityReservationId$": "The compute resources have reservations of their own.",
    r"\.DesiredvCpus$": "Nodes above `count` are made when jobs need them.",
    r"\.SpotBidPercentage$": "spot.max_price is in USD an hour, and by default the on-demand price.",
    r"\.ComputeResources\[\d+\]\.Name$": "The pool has the queue's name.",
    r"^HeadNode\.(DisableSimultaneousMultithreading|LocalStorage\.Ephemeral)": "The head runs no jobs.",
    r"^AdditionalResources$": "Write these resources as a Terraform module, and list that in `modules`.",
}
_SAME_SYSTEM = {"ubuntu2204": "ubuntu-22.04", "ubuntu2404": "ubuntu-24.04", "rocky9": "rocky-9"}
_NEAR_SYSTEM = {r"ubuntu(18|20)04": "ubuntu-22.04", r"(alinux|centos|rhel|rocky)\d+": "rocky-9"}


def _recognises(source: Value) -> bool:
    return bool(source["HeadNode"] or source["Scheduling"])


def _convert(source: Value, draft: Draft) -> None:
    head, scheduling = source["HeadNode"], source["Scheduling"]
    draft.put(("provider", "name"), "aws")
    draft.require(("provider", "region"), source["Region"], "The file names no region.")
    _carry_os(source["Image"]["Os"], draft)
    draft.require(("head", "instance_type"), head["InstanceType"], "The file names no type for the head.")
    size = head["LocalStorage"]["RootVolume"]["Size"]
    draft.carry(("head", "disk"), size.gibibytes, size)
    _carry_login(source["LoginNodes"]["Pools"].first, draft)

    queues = [*scheduling["SlurmQueues"], *scheduling["AwsBatchQueues"]]
    for queue in queues:
        pools.add_queue(queue, scheduling["SlurmSettings"]["ScaledownIdletime"], draft)
    if "pools" not in draft.spec:
        scheduling.refuse("import-no-nodes", "Scheduling has no queue with ComputeResources.")
    scheduler = scheduling["Scheduler"]
    if scheduler.text.lower() in ("slurm", ""):
        draft.note("carried", (), "", scheduler)
    else:
        draft.note("changed", (), "The scheduler is now Slurm, so jobs are submitted with sbatch.", scheduler)

    access.add_network(head, queues, draft)
    access.add_buckets([grant for owner in (head, *queues) for grant in owner["Iam"]["S3Access"]], draft)
    storage.add_volumes(list(source["SharedStorage"]), head["SharedStorageType"], draft)
    _carry_monitoring(source["Monitoring"], draft)
    tags.add_tags(source, queues, draft)


def _carry_os(system: Value, draft: Draft) -> None:
    name = system.text.lower()
    near = next((ours for theirs, ours in _NEAR_SYSTEM.items() if re.fullmatch(theirs, name)), None)
    if name in _SAME_SYSTEM:
        draft.carry(("os",), _SAME_SYSTEM[name], system)
    elif near:
        draft.change(("os",), near, f"hpcstack does not offer {name}. The nearest is {near}.", system)
    else:
        draft.need(("os",), "Choose an operating system, such as ubuntu-24.04 or rocky-9.", system)


def _carry_login(pool: Value, draft: Draft) -> None:
    count = pool["Count"]
    if not pool or count.number == 0:
        return
    draft.require(("login", "instance_type"), pool["InstanceType"], "The file names no type for login nodes.")
    if count.number == 1:
        draft.note("carried", ("login",), "", count)


def _carry_monitoring(monitoring: Value, draft: Draft) -> None:
    switches = (monitoring["DetailedMonitoring"], monitoring["Dashboards"]["CloudWatch"]["Enabled"])
    if wanted := [switch for switch in switches if switch.flag]:
        message = "Metrics are now in Prometheus on the head, not in CloudWatch."
        draft.change(("software", "monitoring"), "prometheus", message, *wanted)


FORMAT = FileFormat(
    "ParallelCluster 3",
    _recognises,
    _convert,
    _REASONS,
    "Put a ParallelCluster 2 file through pcluster3-config-converter first.",
)
