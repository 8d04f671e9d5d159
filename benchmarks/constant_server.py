"""The least that an aiohttp server can do over TLS: the yardstick for query times."""

import functools

from aiohttp import web

from benchmarks.children import listen, serve_forever


async def answer(_request):
    return web.Response(body=b'{"items":[]}', headers={"Content-Type": "application/json"})


if __name__ == "__main__":
    serve_forever(functools.partial(listen, answer))
