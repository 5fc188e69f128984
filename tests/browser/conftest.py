"""Running page/ in headless Chromium, from a server of our own."""

import contextlib
import functools
import http.server
import json
import os
import queue
import shutil
import signal
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

MSGPACK = "@msgpack/msgpack@3.1.3"
TIMEOUT = 240
FLAGS = [
    *("--headless", "--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"),
    *("--no-first-run", "--disable-dev-shm-usage"),
    # The page's server is all that the browser may reach.
    *("--disable-background-networking", "--disable-component-update"),
    *("--disable-sync", "--disable-quic", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def program(name):
    path = shutil.which(name)
    assert path, f"this test needs {name} on the PATH; `python3 build.py test` gets it"
    return path


class Handler(http.server.SimpleHTTPRequestHandler):
    def guess_type(self, path):
        script = path.endswith((".js", ".mjs"))
        return "text/javascript" if script else super().guess_type(path)

    def do_POST(self):
        report = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(204)
        self.end_headers()
        self.server.reports.put(report)

    def log_message(self, *args):
        """Keep requests out of the tests' output."""


@contextlib.contextmanager
def serving(site):
    handler = functools.partial(Handler, directory=site)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.reports = queue.Queue()
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server
        finally:
            server.shutdown()


def visit(server, folder):
    """Open the page, and return its report."""
    # Chromium refuses to start its sandbox as root.
    flags = [*FLAGS, *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    url = f"http://127.0.0.1:{server.server_port}/"
    command = [program("chromium"), *flags, f"--user-data-dir={folder}/profile", url]
    own = dict.fromkeys(("TMPDIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"), folder)
    with (folder / "log").open("w") as log:
        browser = subprocess.Popen(
            command, env=os.environ | own, stdout=log, stderr=log, process_group=0
        )
    try:
        for _ in range(TIMEOUT):
            with contextlib.suppress(queue.Empty):
                return server.reports.get(timeout=1)
            if browser.poll() is not None:
                break
        pytest.fail(f"the page did not report:\n{(folder / 'log').read_text()}")
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(browser.pid, signal.SIGKILL)
        browser.wait()


@pytest.fixture(scope="session")
def in_browser(tmp_path_factory):
    """Serve {file name: bytes}, and return the page's result for each named call."""

    def run(files, calls):
        site = tmp_path_factory.mktemp("browser") / "site"
        shutil.copytree(Path(__file__).parent / "page", site)
        options = "--ignore-scripts", "--prefer-offline", "--no-audit", "--no-fund"
        install = [program("npm"), "install", "--prefix", site, *options, MSGPACK]
        subprocess.run(install, check=True, timeout=TIMEOUT)
        for name, data in files.items():
            (site / name).write_bytes(data)
        (site / "calls.json").write_text(json.dumps(calls))
        # Chromium puts a socket here, and pytest's paths can be too long for one.
        scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        with scratch as folder, serving(site) as server:
            report = visit(server, Path(folder))
        assert "results" in report, report["failure"]
        return report["results"]

    return run
