import io
import subprocess
from functools import partial

import pytest

import mfbo
from mfbo.loop.stored import read_store
from mfbo.report.spreadsheet import write_csv
from mfbo.store.redaction import redact, redact_former

API_TOKEN = "made-up-global"


def everything_kept(store, result):
    write_csv(read_store(store), exported := io.StringIO())
    return store.read_bytes().decode("latin-1") + exported.getvalue() + repr(result)


def test_a_program_s_settings_and_environment_stay_out(sweep, store, tmp_path, monkeypatch):
    monkeypatch.setenv("CLUSTER_PASSWORD", "made-up-inherited")
    script = 'case "$PWD" in */00001) echo "refused $ACCOUNT $CLUSTER_PASSWORD $*" >&2; exit 1;; esac; echo 1'
    command = mfbo.Command(
        ["sh", "-c", script, "sh", "{project}", "--api-key", "made-up-argument"],
        settings={"project": "made-up-setting"},
        environment={"ACCOUNT": "made-up-environment"},
        folder=tmp_path,
    )
    kept = everything_kept(store, sweep(command, 3, store=store).run())
    assert "made-up" not in kept
    assert "refused <environment.ACCOUNT> <CLUSTER_PASSWORD> <settings.project>" in kept


def test_a_function_s_settings_stay_out_of_its_failures_and_of_an_outage(sweep, store):
    def remote(x, account):
        calls.append((account, API_TOKEN))
        if len(calls) == 2 or len(calls) > 5:
            raise subprocess.CalledProcessError(1, ["fetch", account, API_TOKEN, "https://example.org/made-up?a=1"])
        return x[0] + len(account + API_TOKEN)

    calls = []
    with pytest.raises(mfbo.SimulatorError) as stopped:
        sweep(partial(remote, account="made-up-setting"), 30, store=store).run()
    kept = everything_kept(store, stopped.value.result) + str(stopped.value)
    assert "made-up" not in kept and "CalledProcessError" in kept


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("GET 'http://me:pw@host:80/a?b=c' failed", "GET 'http://<hidden>' failed"),
        ("exceeded with url: /v1/abc (Caused by", "exceeded with url: <hidden> (Caused by"),
        ("{'Authorization': 'Bearer abc.def-123'}", "{'Authorization': 'Bearer <hidden>'}"),
        ("bad {'api_key': 'abc', 'mesh': 3}", "bad {'api_key': '<hidden>', 'mesh': 3}"),
        ("['solver', '--token', 'abc', '-n']", "['solver', '--token', '<hidden>', '-n']"),
        ("no licence tokens are free; KeyError: 'drag'", "no licence tokens are free; KeyError: 'drag'"),
    ],
)
def test_what_is_hidden_without_being_known(text, expected):
    assert redact(text) == redact(expected) == expected


def test_a_server_s_reply_is_cut_from_the_text_of_format_1():
    text = "RunError: UMBridge('http://host/key', 'forward') answered Evaluate with status 500: 'no /key'."
    assert redact_former(text) == "RunError: UMBridge('http://<hidden>', 'forward') answered Evaluate with status 500."
