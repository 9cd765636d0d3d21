"""`hpcstack schema`"""

from typing import Annotated

import typer

from hpcstack.cli.common import print_json
from hpcstack.jobs.models import Job
from hpcstack.spec.schema import spec_schema


def schema(job: Annotated[bool, typer.Option("--job", help="Of job files instead.")] = False) -> None:
    """Print the JSON Schema of specs, for your editor."""
    keys = Job.model_json_schema() if job else spec_schema()
    print_json({"$schema": "https://json-schema.org/draft/2020-12/schema", **keys})
