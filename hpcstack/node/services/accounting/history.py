"""Dumping the jobs in the accounting database, and taking in those of a dump.

A dump is merged, never loaded in place, so the cluster keeps its own jobs and accounts. Only the columns that
both releases of Slurm have are copied.
"""

from __future__ import annotations

import gzip
import os
import shutil
import subprocess
import tempfile
import zlib
from pathlib import Path
from typing import IO

from hpcstack.node import sacct, slurm
from hpcstack.node.errors import NodeError
from hpcstack.node.processes import call
from hpcstack.node.protocol.accounting import CLUSTER, DUMP_NAME, AccountingSettings
from hpcstack.node.services.admin.controller import skip_job_ids

_LIVE, _OLD = "slurm_acct_db", "hpcstack_earlier"
_JOBS, _STEPS, _ASSOCIATIONS = (f"{CLUSTER}_{name}_table" for name in ("job", "step", "assoc"))
_RESTORED = "Restored by hpcstack"
_CONNECT = ("--no-defaults", "--socket=/run/hpcstack-database/socket", "--user=root")
_CLIENT = ("mariadb", *_CONNECT, "--batch", "--binary-mode", "--skip-column-names")


def _query(statements: str) -> list[str]:
    return call(*_CLIENT, f"--execute={statements}").split()


def dump(settings: AccountingSettings) -> None:
    """Unless no job has changed since the last."""
    path = Path(settings["folder"], DUMP_NAME)
    changed, began = map(
        int, _query(f"SELECT IFNULL(MAX(mod_time), 0), UNIX_TIMESTAMP() FROM {_LIVE}.{_JOBS}")
    )
    if path.exists() and changed < path.stat().st_mtime:
        return
    command = ["mariadb-dump", *_CONNECT, "--single-transaction", _LIVE, _JOBS, _STEPS, _ASSOCIATIONS]
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".history-") as draft:
        with (
            subprocess.Popen(command, stdout=subprocess.PIPE) as dumping,
            gzip.open(draft, "wb", 1) as packed,
        ):
            assert dumping.stdout
            shutil.copyfileobj(dumping.stdout, packed)
        if dumping.returncode:
            raise NodeError("The accounting database could not be dumped.")
        draft.flush()
        os.fsync(draft.fileno())
        os.utime(draft.name, (began, began))
        whole = path.with_suffix(".new")
        whole.unlink(missing_ok=True)
        os.link(draft.name, whole)
        whole.replace(path)


def _common_columns(table: str) -> list[str]:
    where = f"table_name = '{table}' AND table_schema IN ('{_LIVE}', '{_OLD}')"
    names = _query(
        f"SELECT column_name FROM information_schema.columns WHERE {where} GROUP BY 1 HAVING COUNT(*) = 2"
    )
    return [name for name in names if name not in ("job_db_inx", "id_assoc")]


def _join(columns: list[str], table: str = "") -> str:
    return ", ".join(f"{table}`{name}`" for name in columns)


def merge(packed: IO[bytes]) -> int:
    """Returns how many jobs were new. It can be repeated, since a job's id and submit time are unique."""
    _query(f"DROP DATABASE IF EXISTS {_OLD}; CREATE DATABASE {_OLD}")
    try:
        with subprocess.Popen([*_CLIENT, _OLD], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as loading:
            assert loading.stdin
            try:
                shutil.copyfileobj(gzip.GzipFile(fileobj=packed, mode="rb"), loading.stdin)
            except (OSError, EOFError, zlib.error):
                loading.kill()
        if loading.returncode:
            raise NodeError("The dump of the accounting database could not be read.")
        # Or a new job's slurm-ID.out would replace that of one of these.
        skip_job_ids(int(_query(f"SELECT IFNULL(MAX(id_job), 0) FROM {_OLD}.{_JOBS}")[0]))
        jobs, steps = _common_columns(_JOBS), _common_columns(_STEPS)
        added, earliest = _query(
            f"""
            USE {_OLD};
            START TRANSACTION;
            DELETE old FROM {_OLD}.{_JOBS} old LEFT JOIN {_LIVE}.{_JOBS} own USING (id_job, time_submit)
                WHERE own.id_job IS NOT NULL OR old.time_end = 0;
            UPDATE {_OLD}.{_JOBS} SET mod_time = UNIX_TIMESTAMP(), system_comment = '{_RESTORED}';
            SET @offset = (SELECT IFNULL(MAX(job_db_inx), 0) FROM {_LIVE}.{_JOBS} WHERE job_db_inx < 1 << 48);
            INSERT IGNORE INTO {_LIVE}.{_JOBS} (job_db_inx, id_assoc, {_join(jobs)})
                SELECT IF(old.job_db_inx < 1 << 48, old.job_db_inx + @offset, old.job_db_inx),
                    IFNULL(own.id_assoc, 0), {_join(jobs, "old.")}
                FROM {_OLD}.{_JOBS} old LEFT JOIN {_OLD}.{_ASSOCIATIONS} was USING (id_assoc)
                LEFT JOIN {_LIVE}.{_ASSOCIATIONS} own
                    ON (own.user, own.acct, own.partition) = (was.user, was.acct, was.partition);
            INSERT IGNORE INTO {_LIVE}.{_STEPS} (job_db_inx, {_join(steps)})
                SELECT own.job_db_inx, {_join(steps, "step.")}
                FROM {_OLD}.{_STEPS} step JOIN {_OLD}.{_JOBS} old USING (job_db_inx)
                JOIN {_LIVE}.{_JOBS} own ON (own.id_job, own.time_submit) = (old.id_job, old.time_submit);
            SELECT COUNT(*), IFNULL(MIN(time_submit), 0) FROM {_OLD}.{_JOBS};
            COMMIT"""
        )
    finally:
        _query(f"DROP DATABASE {_OLD}")
    if int(added):
        # sreport reads sums, which slurmdbd then makes again.
        day = sacct.since(int(earliest))[0].partition("=")[2]
        slurm.run("sacctmgr", "--immediate", "rollup", day, timeout=3600)
    return int(added)


def count_restored_minutes(since: int) -> dict[str, int]:
    """By account, the billing minutes from then on of the jobs that were merged. Billing is TRES 5."""
    billing = "CONCAT('0', REGEXP_SUBSTR(CONCAT(',', tres_alloc), '(?<=,5=)[0-9]+'))"
    seconds = f"(time_end - GREATEST(time_start, {since}))"
    words = _query(
        f"""
        SELECT account, CAST(SUM({billing} * {seconds}) / 60 AS UNSIGNED) FROM {_LIVE}.{_JOBS}
        WHERE time_end > {since} AND time_start BETWEEN 1 AND time_end
            AND system_comment = '{_RESTORED}' AND account != '' AND tres_alloc != ''
        GROUP BY account"""
    )
    return dict(zip(words[::2], map(int, words[1::2])))


def take_in_earlier(settings: AccountingSettings) -> bool:
    """Returns whether there was any dump."""
    paths = sorted(Path(settings["folder"]).glob("earlier-*.sql.gz"))
    for path in paths:
        with path.open("rb") as packed:
            print(f"Took in {merge(packed)} jobs from {path.name}")
        path.unlink()
    return bool(paths)
