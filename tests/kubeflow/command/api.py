"""Kubeflow's REST API as its generated client describes it: routes, query names, and the shapes of the bodies."""

import inspect
import re
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace

import kfp_server_api
from kfp_server_api import models

SCALARS = {"str": str, "int": int, "float": (int, float), "bool": bool, "datetime": str, "object": object}


@dataclass(frozen=True)
class Route:
    name: str  # Such as create_run.
    method: str
    path: re.Pattern
    query: frozenset
    body: str | None
    reply: str


@cache
def routes():
    """Found by calling each method of the client with a recorder in place of the network."""
    recorder = SimpleNamespace(
        call_api=lambda path, method, _, query, *headers, **rest: (path, method, query, rest),
        select_header_accept=lambda kinds: "",
        select_header_content_type=lambda kinds: "",
        client_side_validation=False,
    )
    found = []
    for service_name, service in vars(kfp_server_api).items():
        if not service_name.endswith("ServiceApi"):
            continue
        for name, call in inspect.getmembers(service(recorder)):
            if name.endswith("_with_http_info"):
                types = dict(re.findall(r":type (?!_|async_req)(\w+): (.+)", call.__doc__))
                path, method, query, rest = call(**types)  # Each argument's value is its own type's name.
                pattern = re.compile(re.sub(r"\{[^}]+\}", "([^/:]+)", path))
                short = name.removesuffix("_with_http_info").rpartition("_service_")[2]
                found.append(Route(short, method, pattern, frozenset(dict(query)), rest["body"], rest["response_type"]))
    return found


def check(value, kind, where="body"):
    """Raises ValueError unless the JSON value fits the API's type."""
    if nested := re.fullmatch(r"(list)\[(.+)\]|(dict)\(str, (.+)\)", kind):
        if not isinstance(value, list if nested[1] else dict):
            raise ValueError(f"{where} is not a {kind}")
        for item in value if nested[1] else value.values():
            check(item, nested[2] or nested[4], where)
    elif kind in SCALARS:
        if not isinstance(value, SCALARS[kind]):
            raise ValueError(f"{where} is not a {kind}")
    elif allowed := getattr(getattr(models, kind), "allowable_values", None):
        if value not in allowed:
            raise ValueError(f"{where} is not one of {allowed}")
    else:
        model = getattr(models, kind)
        fields = {key: model.openapi_types[attribute] for attribute, key in model.attribute_map.items()}
        for key, item in value.items():
            if key not in fields:
                raise ValueError(f"{where} has the unknown field {key}")
            check(item, fields[key], f"{where}.{key}")
