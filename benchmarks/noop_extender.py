"""No-op extenders. They parse no JSON and use no framework, so the measured cost is kube-scheduler's own.

`noop-all-nodes` passes every node and returns precomputed scores, like a conventional extender.
`noop-single-node` passes one node, like Stowage, so kube-scheduler skips scoring.

Usage: python -m benchmarks.noop_extender VARIANT PORT NODE_COUNT
"""

import asyncio
import json
import re
import sys
from itertools import cycle

import uvloop

from benchmarks.realistic_objects import format_node_name

ALL_NODES, SINGLE_NODE = NOOP_VARIANTS = "noop-all-nodes", "noop-single-node"


class NoopExtenderProtocol(asyncio.Protocol):
    def __init__(self, scores_body, single_node_names):
        """`single_node_names` yields the node that each filter call passes. With None, all nodes pass."""
        self._scores_body = scores_body
        self._single_node_names = single_node_names
        self._buffer = bytearray()

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._buffer += data
        if (headers_end := self._buffer.find(b"\r\n\r\n")) < 0:
            return
        headers = self._buffer[:headers_end]
        length_match = re.search(rb"(?i)content-length: (\d+)", headers)
        if len(self._buffer) < headers_end + 4 + (int(length_match[1]) if length_match else 0):
            return
        if not headers.startswith(b"POST /filter"):
            body = self._scores_body
        elif self._single_node_names:
            body = b'{"NodeNames":["%b"]}' % next(self._single_node_names)
        else:
            body = b"{" + self._buffer[self._buffer.rfind(b'"NodeNames"') :]
        self._buffer = bytearray()
        self._transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))


async def run_server(variant, port, node_count):
    node_names = [format_node_name(index) for index in range(node_count)]
    single_node_names = cycle(map(str.encode, node_names)) if variant == SINGLE_NODE else None
    scores = [{"Host": name, "Score": index % 11} for index, name in enumerate(node_names)]
    scores_body = json.dumps(scores, separators=(",", ":")).encode()
    server = await asyncio.get_running_loop().create_server(
        lambda: NoopExtenderProtocol(scores_body, single_node_names), "127.0.0.1", port
    )
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(run_server(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
