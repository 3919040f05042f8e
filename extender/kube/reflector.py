"""List and watch of one kind, across expired resource versions, disconnects and API server restarts."""

import asyncio
import time

import msgspec

from extender.kube.batches import iterate_batches
from extender.kube.client import ApiError, Client, Status
from extender.kube.event_handlers import EventHandler
from extender.kube.task_health import TaskHealth
from extender.model.api_types import ApiObject
from extender.util.errors import InputError

# The server closes each watch after this long, so a much longer idle period means a dead connection.
WATCH_TIMEOUT_SECONDS = 20
_READ_TIMEOUT_FACTOR = 1.25
# After this long without an event or a completed watch, the cache is too old for the required filters.
STALE_SECONDS = 60
# 410: the resource version has expired. 504: it is newer than that of an API server restored from a backup.
_RELIST_STATUSES = (410, 504)
# Between the requests that detect an API that an upgrade of the cluster has added.
_ABSENT_API_RETRY_SECONDS = 10


class _WatchEvent(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


class _PartialMetadata(ApiObject, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class _PartialObject(ApiObject, frozen=True):
    metadata: _PartialMetadata


class Reflector[Record]:
    def __init__(self, client: Client, handler: EventHandler[Record]) -> None:
        self.handler = handler
        self.health = TaskHealth(f"watching {handler.path.rpartition('/')[2]}")
        self.synced = asyncio.Event()
        self.list_count = 0
        self._client = client
        self._resource_version = ""
        self._last_event_time = time.monotonic()
        self._decode_health = TaskHealth(f"decoding a {handler.kind}")
        self._decode_object = msgspec.json.Decoder(handler.api_type).decode
        self._decode_event = msgspec.json.Decoder(_WatchEvent).decode

    @property
    def is_stale(self) -> bool:
        return time.monotonic() > self._last_event_time + STALE_SECONDS

    async def run(self) -> None:
        self._resource_version = ""  # a crash may have lost an event, so a restart relists
        while True:
            try:
                if not self._resource_version:
                    await self.list_objects()
                await self._watch_objects()
            except ApiError as error:
                if self.is_api_absent(error):
                    # Cached objects are kept: during an upgrade, another API server may still serve them.
                    self._resource_version = ""
                    self.health.record_success()
                    self.synced.set()
                    await asyncio.sleep(_ABSENT_API_RETRY_SECONDS)
                    continue
                if error.status in _RELIST_STATUSES:
                    self._resource_version = ""
                if self.is_optional_and_forbidden(error):
                    # Scheduling continues without this kind. The list is retried until it is permitted.
                    self.synced.set()
                await self.health.back_off(error, error.retry_after)

    def is_optional_and_forbidden(self, error: ApiError) -> bool:
        return error.status == 403 and not self.handler.is_required

    def is_api_absent(self, error: ApiError) -> bool:
        return error.status == 404 and self.handler.is_api_optional

    async def list_objects(self) -> None:
        """Replace the cached objects of this kind with the result of a full list."""
        handler, clock = self.handler, self._client.clock
        # Copied before the list: a pod that a webhook adds from here on may be newer than the list.
        known_keys = list(handler.get_known_keys())
        records: dict[str, Record | None] = {}
        async for page in self._client.list_pages(handler.path):
            async for parsed_objects in iterate_batches(map(self._parse_object, page.items or ())):
                records.update((key, record) for _, key, record in parsed_objects)
        # Applied after the last page, because a partial list does not show which objects were deleted.
        async for deleted_keys in iterate_batches([key for key in known_keys if key not in records]):
            for key in deleted_keys:
                handler.remove(key, None, clock())
        async for batch in iterate_batches(records.items()):
            for key, record in batch:
                if record is not None:
                    handler.put(key, record, clock())
        handler.on_listed()
        self._resource_version = page.metadata.resource_version
        self._last_event_time = time.monotonic()
        self.list_count += 1
        self.synced.set()

    async def _watch_objects(self) -> None:
        params: dict[str, str | int] = {
            "watch": "true",
            "resourceVersion": self._resource_version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": WATCH_TIMEOUT_SECONDS,
        }
        started_at = time.monotonic()
        async with self._client.open_response(
            "GET", self.handler.path, params, read_timeout=WATCH_TIMEOUT_SECONDS * _READ_TIMEOUT_FACTOR
        ) as response:
            self.health.record_success()
            buffer = bytearray()
            async for chunk in response.content.iter_any():
                buffer += chunk
                if b"\n" in chunk:
                    *lines, buffer = buffer.split(b"\n")
                    async for batch in iterate_batches(lines):
                        now = self._client.clock()
                        for line in batch:
                            self._apply_event(line, now)
                    self._last_event_time = time.monotonic()
        if time.monotonic() < started_at + WATCH_TIMEOUT_SECONDS / 20:
            # A server that is shutting down closes every watch immediately.
            await asyncio.sleep(0.5)
        else:
            self._last_event_time = time.monotonic()

    def _apply_event(self, line: bytearray, now: float) -> None:
        try:
            event = self._decode_event(line)
            status = msgspec.json.decode(event.object, type=Status) if event.type == "ERROR" else None
        except msgspec.DecodeError as error:
            raise self._build_relist_error(error) from None
        if status:
            raise ApiError(f"GET {self.handler.path}: {status.code} {status.message}", status.code)
        resource_version, key, record = self._parse_object(event.object)
        if event.type == "DELETED":
            self.handler.remove(key, record, now)
        elif event.type != "BOOKMARK" and record is not None:
            self.handler.put(key, record, now)
        self._resource_version = resource_version

    def _parse_object(self, raw_object: msgspec.Raw) -> tuple[str, str, Record | None]:
        """Return (resource version, key, record). An invalid object is logged, and its record is None."""
        try:
            api_object = self._decode_object(raw_object)
            return api_object.metadata.resource_version, *self.handler.convert(api_object)
        except (msgspec.DecodeError, InputError) as validation_error:
            try:
                metadata = msgspec.json.decode(raw_object, type=_PartialObject).metadata
            except msgspec.DecodeError as error:
                raise self._build_relist_error(error) from None
            message = f"{metadata.namespace}/{metadata.name}: {validation_error}"
            self._decode_health.record_failure(message.removeprefix("/"))
            return metadata.resource_version, self.handler.get_key(metadata.name, metadata.uid), None

    def _build_relist_error(self, error: msgspec.DecodeError) -> ApiError:
        return ApiError(f"GET {self.handler.path}: can't decode the response: {error}", 410)
