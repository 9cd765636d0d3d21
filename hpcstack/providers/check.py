"""Loading a spec with all of its rules."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from hpcstack.providers import get_provider
from hpcstack.providers.billing import check_billing
from hpcstack.providers.machine_rules import check_machines
from hpcstack.providers.rules import check_capabilities
from hpcstack.providers.schedules import check_schedules
from hpcstack.spec.document import Document, read_document
from hpcstack.spec.extends import merge_layers, read_layers
from hpcstack.spec.extends_rules import check_inherited
from hpcstack.spec.loading import Loaded, load
from hpcstack.spec.models import Spec
from hpcstack.spec.problems import InvalidFile, Problem
from hpcstack.spec.rules import check_spec
from hpcstack.spec.secrets import find_secrets

_STAND_INS = {"version": 1, "name": "a", "provider": {"name": "local"}, "pools": {"a": {}}}


def load_spec(source: Path | Document) -> Loaded[Spec]:
    """Raises InvalidFile with every problem that can be found offline."""
    layers = read_layers(read_document(source) if isinstance(source, Path) else source)
    document = merge_layers(layers)
    data = document.data()
    # In each file, since a credential that is overridden is in git all the same.
    secrets = [layer.place(problem) for layer in layers for problem in find_secrets(layer.data())]

    def rules(spec: Spec) -> Iterator[Problem]:
        yield from check_spec(spec, Path(document.file).parent)
        yield from check_inherited(spec, document)
        written = data.get("provider")
        if not isinstance(written, dict) or str(written.get("name")).strip().lower() != spec.provider.name:
            return  # the provider is a stand-in, so its rules would mislead
        provider = get_provider(spec.provider.name)
        refused = [*check_capabilities(spec, provider), *check_schedules(spec, provider)]
        yield from refused
        particular = [*provider.rules(spec), *check_billing(spec)]
        if provider.capabilities.billed:
            particular += check_machines(spec, provider)
        paths = {problem.path for problem in refused}
        yield from (problem for problem in particular if problem.path not in paths)

    try:
        return load(replace(document, problems=document.problems + secrets), Spec, rules, _STAND_INS)
    except InvalidFile as error:
        # Another message about the same value might quote it.
        hidden = {problem.path for problem in secrets}
        raise InvalidFile([p for p in error.problems if p in secrets or p.path not in hidden]) from None
