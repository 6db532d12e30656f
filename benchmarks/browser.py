"""Serves the example page with a bundle's model, and opens it in headless Chromium."""

import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

EXAMPLE = Path(__file__).parents[1] / "apps" / "examples" / "browser.html"


def web_runtime() -> Path | None:
    """Returns the folder of the npm package `onnxruntime-web`, if Node.js finds one."""
    command = ["node", "-p", "require.resolve('onnxruntime-web')"]
    found = shutil.which("node") and subprocess.run(command, capture_output=True, text=True).stdout
    return Path(found.strip()).parents[1] if found else None


@contextmanager
def example_page(bundle: Path, *flags: str) -> Iterator[Page]:
    """Yields the page once its model has loaded. `flags` are for Chromium."""
    if not (runtime := web_runtime()):
        raise FileNotFoundError("The page needs `npm install onnxruntime-web`")
    with tempfile.TemporaryDirectory() as site, sync_playwright() as playwright:
        for file in (EXAMPLE, bundle / "model.web.onnx", bundle / "report.json"):
            shutil.copy(file, site)
        Path(site, "node_modules").symlink_to(runtime.parent)
        handler = partial(SimpleHTTPRequestHandler, directory=site)
        with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            chromium = shutil.which("chromium") or shutil.which("google-chrome")
            try:
                browser = playwright.chromium.launch(
                    executable_path=chromium, args=["--disable-gpu", "--disable-quic", *flags]
                )
                page = browser.new_page()
                page.goto(f"http://127.0.0.1:{server.server_port}/{EXAMPLE.name}")
                page.get_by_text("Ready.").wait_for()
                yield page
            finally:
                server.shutdown()


def classify(page: Page, image: Path) -> str:
    """Chooses a file as a user would, and returns the label that the page shows."""
    page.evaluate("document.querySelector('output').textContent = ''")
    page.set_input_files("input", image)
    return page.locator("output:not(:empty)").inner_text().rpartition(" ")[0]
