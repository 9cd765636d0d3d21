"""The roles' values for Slurm's accounts, partitions and settings, and for the user's scripts."""

from typing import Any

from hpcstack.node.protocol.accounting import Project, Relay
from hpcstack.providers.billing import billing_price
from hpcstack.render.roles import mark_literal
from hpcstack.spec.models import Spec
from hpcstack.spec.scheduling import Mail
from hpcstack.spec.scripts import list_scripts
from hpcstack.spec.slurm_settings import spell_settings

_SUBMISSION_PORT = 587


def scheduling_variables(spec: Spec) -> dict[str, Any]:
    scripts = [name.rpartition("/") for _, _, name in list_scripts(spec)]
    return {
        "hpcstack_projects": {
            name: Project(
                users=project.users,
                share=project.share,
                max_nodes=project.max_nodes,
                monthly_usd=project.budget.monthly if project.budget else None,
            )
            for name, project in spec.projects.items()
        },
        # Only with projects, since a new price then has to reach slurm.conf.
        "hpcstack_prices": {
            name: billing_price(spec, pool) for name, pool in spec.pools.items() if spec.projects
        },
        "hpcstack_partitions": {
            name: {"pools": partition.pools, "max_time": spec.max_time_of(name)}
            for name, partition in spec.partitions.items()
        },
        "hpcstack_slurm": {
            "settings": {
                name: mark_literal(text) for name, text in spell_settings(spec.slurm.settings).items()
            },
            "hooks": [name for folder, _, name in scripts if not folder],
            "mail": spec.slurm.mail and _describe_relay(spec.slurm.mail),
        },
        "hpcstack_scripts": [name for folder, _, name in scripts if folder],
    }


def _describe_relay(mail: Mail) -> Relay:
    host, _, port = mail.relay.partition(":")
    return Relay(host=host, port=int(port or _SUBMISSION_PORT), sender=mail.sender)
