"""What gateways and networks do to a request, played by a stand-in for the server."""

import json
import re
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import mfbo
from mfbo.cli import main
from mfbo.report import write_report
from mfbo.simulators.external import RunError


class Gateway(BaseHTTPRequestHandler):
    """The server's `trouble` maps a run's number and input to a status, or to "drop" or "cut"."""

    def do_GET(self):
        self.reply(self.server.info_status, self.server.info)

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "/Evaluate" not in self.path:
            return self.reply(200, {"inputSizes": [1], "outputSizes": [1], "support": {"Evaluate": True}})
        ((x,),) = body["input"]
        server.paths.append(self.path)
        status = server.trouble(len(server.paths), x)
        if status == 200:
            self.reply(200, {"output": [[(x - 0.3) ** 2]]})
        elif status == "cut":
            self.reply(200, {"output": [[1]]}, length=1000)
        elif status != "drop":
            echo = f"No licence for {self.headers['Host']}{self.path} {body['config']}"
            self.reply(status, {"error": {"type": "Own", "message": server.message or echo}})

    def reply(self, status, body, length=None):
        text = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(length or len(text)))
        self.end_headers()
        self.wfile.write(text)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as server:
        server.url, server.paths, server.message = f"http://127.0.0.1:{server.server_port}", [], None
        server.info_status, server.info = 200, {"protocolVersion": 1.0, "models": ["forward"]}
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def study(server, **options):
    return mfbo.minimize(mfbo.UMBridge(server.url, patience=0.1), [(0, 1)], seed=0, **{"budget": 20} | options)


@pytest.mark.parametrize("status", [401, 403, 404, 429, 503])
def test_a_gateway_that_refuses_stops_the_study_without_a_charge(server, status):
    server.trouble = lambda run, x: 200 if run < 3 else status
    with pytest.raises(mfbo.SimulatorError, match=f"status {status}") as caught:
        study(server)
    assert caught.value.result.history["run_status"].tolist() == ["ok", "ok"]


@pytest.mark.parametrize("trouble", [502, 504, "drop"])
def test_a_server_that_dies_during_a_run_does_not_fail_it(server, trouble):
    def die(run, x):
        server.info_status = 200 if run < 3 else 502
        return 200 if run < 3 else trouble

    server.trouble = die
    with pytest.raises(mfbo.SimulatorError, match="went away during a run") as caught:
        study(server)
    assert caught.value.result.spent == 2


@pytest.mark.parametrize("trouble", [502, 503, "drop", "cut"])
def test_passing_trouble_costs_nothing(server, trouble):
    server.trouble = lambda run, x: trouble if run == 2 else 200
    assert study(server, budget=3).history["run_status"].tolist() == ["ok"] * 3


@pytest.mark.parametrize("trouble", [502, "drop"])
def test_an_input_that_always_crashes_the_model_fails(server, trouble):
    server.trouble = lambda run, x: trouble
    with pytest.raises(RunError, match="twice at this input"):
        mfbo.UMBridge(server.url)([0.5])


def test_a_server_that_goes_away_stops_the_study_without_a_charge(server):
    def stop_server(result):
        server.shutdown()
        server.server_close()

    server.trouble = lambda run, x: 200
    with pytest.raises(mfbo.SimulatorError, match="cannot be reached") as caught:
        study(server, callback=stop_server)
    assert caught.value.result.spent == 1


@pytest.mark.parametrize(
    ("info", "named"), [({"protocolVersion": 2.0, "models": ["forward"]}, "version 2.0"), ({}, "no UM-Bridge server")]
)
def test_another_protocol_is_refused(server, info, named):
    server.info = info
    with pytest.raises(ValueError, match=named):
        study(server)


@pytest.mark.parametrize("trouble", [400, 404, 500, 502, 503, "drop"])
@pytest.mark.parametrize(("tail", "config"), [("/SECRET é?token=SECRET", {}), ("", {"key": ["SECRET"]}), ("", {})])
def test_no_error_shows_the_address_or_config(server, trouble, tail, config):
    server.trouble = lambda run, x: trouble
    model = mfbo.UMBridge(server.url + tail, config=config, patience=0)
    with pytest.raises(RunError) as caught:
        model([0.5])
    shown = repr(model) + "".join(traceback.format_exception(caught.value))
    assert "SECRET" not in shown
    assert "127.0.0.1" not in shown
    assert server.paths[0] == ("/SECRET%20%C3%A9/Evaluate?token=SECRET" if tail else "/Evaluate")


def test_the_servers_own_words_are_shown_when_they_cannot_hold_a_secret(server):
    server.trouble, server.message = lambda run, x: 500, "The mesh is tangled"
    with pytest.raises(RunError, match="tangled"):
        mfbo.UMBridge(server.url)([0.5])


@pytest.mark.parametrize(
    "options",
    [
        {"url": "localhost/SECRET"},
        {"url": "http://localhost:SECRET"},
        {"url": "http://[SECRET]"},
        {"url": "http://me:SECRET@localhost"},
        {"config": "SECRET"},
        {"config": {"key": b"SECRET"}},
    ],
)
def test_a_mistake_is_named_but_not_shown(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))) as caught:
        mfbo.UMBridge(**{"url": "http://localhost"} | options)
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))


def test_no_file_holds_the_address_or_config(server, tmp_path, capsys):
    server.trouble = lambda run, x: 500 if run == 3 else 200
    model = mfbo.UMBridge(f"{server.url}/SECRET?token=SECRET", config={"key": "SECRET", "pin": 918273645})
    store = tmp_path / "study.db"
    assert "failed" in set(mfbo.minimize(model, [(0, 1)], budget=5, seed=0, store=store).history["run_status"])
    for command in ("status", "export"):
        main([command, str(store)])
    report = write_report(store, store.with_suffix(".html"))
    written = store.read_bytes() + report.read_bytes() + capsys.readouterr().out.encode()
    assert not re.search(rb"SECRET|918273645|127\.0\.0\.1", written)


@pytest.mark.parametrize("status", [500, 502, 504])
def test_a_model_that_starts_to_fail_everywhere_does_not_eat_the_budget(server, status):
    server.trouble = lambda run, x: 200 if run < 6 else status
    with pytest.raises(mfbo.SimulatorError, match=f"status {status}") as caught:
        study(server, budget=40)
    assert caught.value.result.spent <= 7
