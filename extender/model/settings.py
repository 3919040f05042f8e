"""The schema of the settings file. Every section is optional."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WithJsonSchema,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails
from yarl import URL

from extender.model.locations import count_range, parse_location
from extender.model.quantities import parse_duration
from extender.model.selectors import LABEL_KEY
from extender.util.errors import InputError, quote_value

MAX_LINKED_PAIRS = 10_000
_MAX_REPORTED_ERRORS = 20
_EXAMPLE_BY_KEY = frozendict(name="rack", label="example.com/rack", url="http://prometheus:9090")

_MAX_HEADER_COUNT = 64
_MAX_HEADER_LENGTH = 8192  # of a name or a value
_MAX_HEADER_INTEGER = 2**53 - 1  # Helm parses numbers as doubles, which rounds larger integers
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")  # a token of RFC 9110
_HEADER_VALUE = re.compile(r" *[!-~][ -~]*")
_URL_CREDENTIALS = re.compile(r"^https?://[^/?#]*@")
# They control the connection, or the framing or encoding of a message.
_RESERVED_HEADERS = (
    *("connection", "expect", "host", "keep-alive", "proxy-connection", "upgrade"),
    *("accept-encoding", "content-encoding", "content-length", "range", "te", "trailer", "transfer-encoding"),
)


def _validate_location(text: str) -> str:
    parse_location(text)
    return text


def _parse_headers(headers: object) -> dict[str, str]:
    """Convert integer values to strings. A value can be a secret, so no error message contains one."""
    if not isinstance(headers, dict):
        raise ValueError("expected a mapping of names to values, such as {X-Scope-OrgID: tenant}")
    if len(headers) > _MAX_HEADER_COUNT:
        raise ValueError(f"expected at most {_MAX_HEADER_COUNT} headers, got {len(headers)}")
    seen_names = set()
    for name in map(_validate_header_name, headers):
        if name.lower() in seen_names:
            raise ValueError(f"duplicate header {quote_value(name)}; names are case-insensitive")
        seen_names.add(name.lower())
    return {name: _parse_header_value(name, value) for name, value in headers.items()}


def _validate_header_name(name: object) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= _MAX_HEADER_LENGTH:
        raise ValueError(f"a header name must be a string of 1 to {_MAX_HEADER_LENGTH} characters")
    # In `{Name:value}`, YAML parses the value as part of the key, so only the valid prefix is reported.
    prefix = match[0] if (match := _HEADER_NAME.match(name)) else ""
    if prefix != name:
        raise ValueError(
            f"a header name has the invalid character {name[len(prefix)]!a} after {quote_value(prefix)}; "
            "expected an entry such as `X-Scope-OrgID: tenant`"
        )
    if name.lower() in _RESERVED_HEADERS:
        raise ValueError(f"the header {name} is reserved for the HTTP client; remove it")
    return name


def _parse_header_value(name: str, value: object) -> str:
    if type(value) is int and abs(value) <= _MAX_HEADER_INTEGER:
        return str(value)
    if value is None or value == "":
        problem = "is empty; set it, or remove the header"
    elif not isinstance(value, str):
        # YAML does not preserve the text of 1.10, `yes` or a date.
        problem = "is neither a string nor an integer below 2^53; put one value in quotes"
    elif len(value) > _MAX_HEADER_LENGTH:
        problem = f"is longer than {_MAX_HEADER_LENGTH} characters"
    elif not _HEADER_VALUE.fullmatch(value):
        problem = "is not one line of printable ASCII; remove line breaks, control and non-ASCII characters"
    else:
        return value.strip()
    raise ValueError(f"the value of {quote_value(name)} {problem}")


def _build_case_insensitive_pattern(*names: str) -> str:
    """JSON Schema patterns have no flags."""
    pattern = re.sub("[a-z]", lambda letter: f"[{letter[0].upper()}{letter[0]}]", "|".join(names))
    return f"^({pattern})$"


_HEADERS_SCHEMA = {
    "type": "object",
    "maxProperties": _MAX_HEADER_COUNT,
    "propertyNames": {
        "pattern": f"^{_HEADER_NAME.pattern}$",
        "maxLength": _MAX_HEADER_LENGTH,
        "not": {"pattern": _build_case_insensitive_pattern(*_RESERVED_HEADERS)},
    },
    "additionalProperties": {
        "type": ["string", "integer"],
        "pattern": f"^{_HEADER_VALUE.pattern}$",
        "maxLength": _MAX_HEADER_LENGTH,
        "minimum": -_MAX_HEADER_INTEGER,
        "maximum": _MAX_HEADER_INTEGER,
    },
}
_AUTHORIZATION_CONFLICT_SCHEMA: dict[str, Any] = {
    "if": {
        "anyOf": [
            {"required": ["tokenFile"], "properties": {"tokenFile": {"type": "string", "minLength": 1}}},
            {
                "required": ["url"],
                "properties": {"url": {"type": "string", "pattern": _URL_CREDENTIALS.pattern}},
            },
        ]
    },
    "then": {
        "properties": {
            "headers": {
                "propertyNames": {"not": {"pattern": _build_case_insensitive_pattern("authorization")}}
            }
        }
    },
}

Headers = Annotated[dict[str, str], BeforeValidator(_parse_headers), WithJsonSchema(_HEADERS_SCHEMA)]
Seconds = Annotated[float, BeforeValidator(lambda value: parse_duration(str(value))), Field(le=7 * 24 * 3600)]
Weight = Annotated[float, Field(ge=0, le=1e9)]
Ratio = Annotated[float, Field(gt=0, le=1)]
LabelKey = Annotated[str, Field(pattern=f"^{LABEL_KEY.pattern}$")]
LocationText = Annotated[str, AfterValidator(_validate_location)]


class Section(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _drop_null_values(cls, data: Any) -> Any:
        """Treat a known key without a value as unset, so that its default applies."""
        if not isinstance(data, dict):
            return data
        known_keys = {field.alias for field in cls.model_fields.values()}
        return {key: value for key, value in data.items() if value is not None or key not in known_keys}


class LevelSettings(Section):
    name: LabelKey | None = None  # default: the label's last segment
    label: LabelKey

    @property
    def level_name(self) -> str:
        return (self.name or self.label.rpartition("/")[2]).lower()


class LinkSettings(Section):
    source: LocationText = Field(alias="from")
    target: LocationText = Field(alias="to")
    cost: Annotated[float, Field(gt=0, le=1e6)]
    one_way: bool = False


class TopologySettings(Section):
    levels: Annotated[list[LevelSettings], Field(max_length=16)] | None = None  # widest first; None is `auto`
    links: Annotated[list[LinkSettings], Field(max_length=10_000)] = []
    slurm_file: str | None = None

    @field_validator("links")
    @classmethod
    def _validate_pair_count(cls, links: list[LinkSettings]) -> list[LinkSettings]:
        pair_count = sum(
            count_range(parse_location(link.source).name) * count_range(parse_location(link.target).name)
            for link in links
        )
        if pair_count > MAX_LINKED_PAIRS:
            raise ValueError(
                f"the ranges expand to more than {MAX_LINKED_PAIRS} pairs; "
                "link domains instead, such as rack=r1"
            )
        return links

    @field_validator("levels", mode="before")
    @classmethod
    def _parse_auto_levels(cls, levels: Any) -> Any:
        if isinstance(levels, str) and levels != "auto":
            raise ValueError("expected auto, or a list such as [{name: rack, label: example.com/rack}]")
        return None if levels == "auto" else levels

    @field_validator("levels")
    @classmethod
    def _validate_unique_names(cls, levels: list[LevelSettings] | None) -> list[LevelSettings] | None:
        names = ["cluster", "host", *(level.level_name for level in levels or ())]
        if duplicates := [name for name in names if names.count(name) > 1]:
            raise ValueError(
                f"duplicate level name {duplicates[0]}; rename the level (host and cluster are built in)"
            )
        return levels


class Thresholds(Section):
    """Fractions of a node's capacity. Above them, latency and evictions increase steeply."""

    cpu: Ratio = 0.8
    memory: Ratio = 0.9
    swap: Ratio = 0.5


class PrometheusQueries(Section):
    """PromQL overrides of the default queries."""

    node_cpu: str | None = None  # cores
    node_memory: str | None = None  # bytes
    node_swap: str | None = None  # bytes
    node_time: str | None = None  # the sample timestamp, in seconds since the epoch
    pod_cpu: str | None = None  # cores, by namespace and pod
    pod_memory: str | None = None  # bytes, by namespace and pod
    pod_time: str | None = None


class PrometheusSettings(Section):
    model_config = ConfigDict(json_schema_extra=_AUTHORIZATION_CONFLICT_SCHEMA)

    url: Annotated[str, Field(pattern=r"^https?://\S+$")] | None = None
    token_file: str | None = None
    ca_file: str | None = None
    headers: Headers = Field(default={}, repr=False)  # sent with every query
    queries: PrometheusQueries = PrometheusQueries()

    @model_validator(mode="after")
    def _validate_url(self) -> Self:
        if self.url:
            try:
                url = URL(self.url)
            except ValueError:
                url = URL()
            if not url.raw_host:
                raise ValueError(
                    "url has an invalid host or port; expected a value such as http://prometheus:9090"
                )
            if self.token_file and (url.user or url.password):
                raise ValueError("url contains credentials and tokenFile is set; keep only one of them")
        return self

    @model_validator(mode="after")
    def _validate_authorization_header(self) -> Self:
        if any(name.lower() == "authorization" for name in self.headers):
            if self.token_file:
                raise ValueError("headers contains Authorization and tokenFile is set; keep only one of them")
            if _URL_CREDENTIALS.match(self.url or ""):
                raise ValueError("headers contains Authorization and url has credentials; keep only one")
        return self


class KubeletSettings(Section):
    ca_file: str | None = None  # default: the cluster CA
    insecure_skip_verify: bool = False
    concurrency: Annotated[int, Field(ge=1, le=256)] = 32


class LoadSettings(Section):
    source: Literal["metrics-server", "prometheus", "kubelet", "none"] = "metrics-server"
    interval: Annotated[Seconds, Field(gt=0)] = 15.0  # metrics-server's usual resolution
    max_age: Annotated[Seconds, Field(gt=0)] = 180.0  # three missed scrapes of a slow source
    decay: Seconds = 450.0  # Grid Engine's default; 0 disables load correction
    thresholds: Thresholds = Thresholds()
    prometheus: PrometheusSettings = PrometheusSettings()
    kubelet: KubeletSettings = KubeletSettings()

    @model_validator(mode="after")
    def _require_prometheus_url(self) -> Self:
        if self.source == "prometheus" and not self.prometheus.url:
            raise ValueError("source is prometheus, so set prometheus.url, such as http://prometheus:9090")
        return self

    @model_validator(mode="after")
    def _validate_max_age(self) -> Self:
        if self.max_age < self.interval:
            raise ValueError(
                "maxAge is shorter than interval, so samples would expire between polls; increase maxAge"
            )
        return self


class Weights(Section):
    cpu: Weight = 1.0
    memory: Weight = 1.0
    swap: Weight = 0.2
    cpu_speed: Weight = 0.0


class PrioritySettings(Section):
    units: Literal["share", "absolute"] = "share"
    weights: Weights = Weights()
    cpu_types: dict[str, Annotated[float, Field(ge=-1e9, le=1e9)]] = {}


class GroupSettings(Section):
    # How long a gang waits before its reservation also blocks pods of equal priority; 0 turns reservations
    # for waiting gangs off. Five minutes lets most gangs start without idling any capacity.
    reserve_after: Seconds = 300.0


class Settings(Section):
    scheduler_names: list[str] = ["stowage"]
    topology: TopologySettings = TopologySettings()
    load: LoadSettings = LoadSettings()
    priority: PrioritySettings = PrioritySettings()
    groups: GroupSettings = GroupSettings()


def parse_settings(document: object) -> Settings:
    """Validate `document`. A single InputError lists the errors, each with its key path and value."""
    try:
        return Settings.model_validate({} if document is None else document)
    except ValidationError as error:
        lines = [
            f"  {_format_path(details['loc'])}: {_describe_error(details)}"
            for details in error.errors()[:_MAX_REPORTED_ERRORS]
        ]
        raise InputError("\n".join(["invalid settings:", *lines])) from None


def _format_path(key_path: tuple[int | str, ...]) -> str:
    path = ".".join(map(str, key_path)) or "the top level"
    return path if path.isprintable() and len(path) < 200 else quote_value(path, 200)


def _describe_error(details: ErrorDetails) -> str:
    value = details["input"]
    match details["type"]:
        case "extra_forbidden":
            return f"unknown key; {_suggest_key(details['loc'])}"
        case "missing":
            return "required key is missing; add it"
        case "string_pattern_mismatch":
            example = _EXAMPLE_BY_KEY[str(details["loc"][-1])]
            return f"{quote_value(value)} is not valid; expected a value such as {example}"
        case "model_type":
            return f"expected a mapping, got {'a list' if isinstance(value, list) else quote_value(value)}"
        case "value_error":
            return details["msg"].removeprefix("Value error, ")
    suffix = f", not {quote_value(value)}" if isinstance(value, str | int | float) else ""
    return details["msg"] + suffix


def _suggest_key(key_path: tuple[int | str, ...]) -> str:
    """Return a hint for the unknown key at `key_path`: the most similar valid key, in any section."""
    section = [part for part in key_path[:-1] if isinstance(part, str)]
    valid_paths = list(_iterate_key_paths(Settings))
    suggestions = get_close_matches(str(key_path[-1])[:60], {path[-1] for path in valid_paths}, n=1)
    if not suggestions:
        return "remove it"
    paths = [path for path in valid_paths if path[-1] == suggestions[0]]
    return f"did you mean {suggestions[0] if [*section, *suggestions] in paths else '.'.join(paths[0])}?"


def _iterate_key_paths(annotation: Any) -> Iterator[list[str]]:
    if get_origin(annotation):
        for argument in get_args(annotation):
            yield from _iterate_key_paths(argument)
    elif isinstance(annotation, type) and issubclass(annotation, Section):
        for field in annotation.model_fields.values():
            yield [str(field.alias)]
            yield from ([str(field.alias), *subpath] for subpath in _iterate_key_paths(field.annotation))
