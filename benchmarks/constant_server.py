"""The least that an aiohttp server can do over TLS: the yardstick for query times."""

import ssl

from aiohttp import web

from benchmarks.children import serve_forever


async def answer(_request):
    return web.Response(body=b'{"items":[]}', headers={"Content-Type": "application/json"})


async def start(port, certificate, key):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    runner = web.ServerRunner(web.Server(answer, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", int(port), ssl_context=tls).start()
    return runner


if __name__ == "__main__":
    serve_forever(start)
