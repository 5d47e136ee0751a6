"""Loads a dashboard into Grafana's models, and fails on whatever they drop, change or do not know."""

import enum
import json
import sys
import typing

from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models import dashboard, prometheus


def lost(written, loaded, path):
    """The models fill in defaults, so they may hold more than was written, but never less."""
    if isinstance(written, dict) and isinstance(loaded, dict):
        for key, value in written.items():
            yield from lost(value, loaded.get(key), f"{path}.{key}")
    elif isinstance(written, list) and isinstance(loaded, list) and len(written) == len(loaded):
        for index, pair in enumerate(zip(written, loaded)):
            yield from lost(*pair, f"{path}[{index}]")
    elif written != loaded:
        yield f"{path}: {written!r} became {loaded!r}"


def bad_choices(model, path):
    """The models store any value in a field that is declared as an enum."""
    if isinstance(model, list):
        for index, item in enumerate(model):
            yield from bad_choices(item, f"{path}[{index}]")
    elif hasattr(model, "to_json"):
        for field, hint in typing.get_type_hints(type(model)).items():
            value = getattr(model, field)
            for kind in (hint, *typing.get_args(hint)):
                if isinstance(kind, enum.EnumMeta) and value not in (None, *kind):
                    yield f"{path}.{field}: {value!r} is no {kind.__name__}"
            yield from bad_choices(value, f"{path}.{field}")


def untyped(panels):
    """A panel or a query of an unknown type is passed through unread."""
    for panel in panels:
        if isinstance(panel, dashboard.Panel):
            if not hasattr(panel.options, "to_json"):
                yield f"{panel.title}: unknown panel type {panel.type_val}"
            if not all(isinstance(target, prometheus.Dataquery) for target in panel.targets):
                yield f"{panel.title}: a query is not for Prometheus"


register_default_plugins()
with open(sys.argv[1], encoding="utf-8") as file:
    source = json.load(file)
board = dashboard.Dashboard.from_json(source)
faults = [*lost(source, json.loads(JSONEncoder().encode(board)), ""), *bad_choices(board, ""), *untyped(board.panels)]
sys.exit("\n".join(faults) or None)
