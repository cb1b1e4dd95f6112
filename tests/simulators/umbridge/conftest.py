import asyncio
import threading

import pytest


@pytest.fixture
def serve(monkeypatch):
    """Serves a function of (inputs, config) with UM-Bridge's own server, and gives its `url` and its `calls`."""
    umbridge, web = pytest.importorskip("umbridge"), pytest.importorskip("aiohttp.web")
    loop, runners = asyncio.new_event_loop(), []
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    async def listen(app):
        runners.append(web.AppRunner(app, shutdown_timeout=0.01))
        await runners[-1].setup()
        await web.TCPSite(runners[-1], "127.0.0.1", 0).start()

    # The server itself would listen on every interface, and keep the thread.
    monkeypatch.setattr(web, "run_app", lambda app, port: asyncio.run_coroutine_threadsafe(listen(app), loop).result())

    def start(function, inputs=lambda config: [1], outputs=(1,), evaluates=True, max_workers=1):
        class Model(umbridge.Model):
            calls = []

            def get_input_sizes(self, config):
                return inputs(config)

            def get_output_sizes(self, config):
                return list(outputs)

            def supports_evaluate(self):
                return evaluates

            def __call__(self, parameters, config):
                self.calls.append((sum(parameters, []), config))
                return [[float(value)] for value in function(sum(parameters, []), config)]

        model = Model("forward")
        umbridge.serve_models([model], max_workers=max_workers)
        model.url = f"http://127.0.0.1:{runners[-1].addresses[0][1]}"
        return model

    yield start
    for runner in runners:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()
