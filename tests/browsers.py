"""Headless Chromium and Firefox, and the viewer's page as a user handles it."""

import io
import os
import re
import shutil
import zipfile

import numpy as np
import PIL.Image
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.support.ui import Select, WebDriverWait

DRIVERS = {"chromium": "chromedriver", "firefox": "geckodriver"}
_CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage"
)


def is_installed(name):
    return bool(shutil.which(name) and shutil.which(DRIVERS[name]))


def start(name, downloads, size=(1366, 680)):
    """Start a browser whose page has this size. With both paths given, Selenium fetches nothing."""
    if name == "chromium":
        options = webdriver.ChromeOptions()
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        for flag in _CHROMIUM_FLAGS.split() + ["--no-sandbox"] * is_root:
            options.add_argument(flag)
        options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
        kind, service = webdriver.Chrome, webdriver.ChromeService
    else:
        options = webdriver.FirefoxOptions()
        options.add_argument("--headless")
        options.set_preference("browser.download.folderList", 2)
        options.set_preference("browser.download.dir", str(downloads))
        options.set_preference("browser.download.alwaysOpenPanel", False)
        options.set_preference("dom.ipc.processPrelaunch.enabled", False)
        kind, service = webdriver.Firefox, webdriver.FirefoxService
    options.binary_location = shutil.which(name)
    driver = kind(options=options, service=service(shutil.which(DRIVERS[name])))
    frame = driver.execute_script("return [outerWidth - innerWidth, outerHeight - innerHeight]")
    driver.set_window_size(size[0] + frame[0], size[1] + frame[1])
    return driver


class Page:
    def __init__(self, driver, downloads):
        self.driver, self.downloads, self.run = driver, downloads, driver.execute_script

    def open(self, address):
        self.driver.get(address)
        self._watch()

    def reload(self):
        assert self.run("return faults") == []
        self.driver.refresh()
        self._watch()

    def _watch(self):
        self.run(
            "window.faults = [];"
            "addEventListener('error', ({ message }) => faults.push(message));"
            "addEventListener('unhandledrejection', ({ reason }) => faults.push(String(reason)));"
        )
        self.settle()

    def wait(self, condition):
        return WebDriverWait(self.driver, 60, 0.1).until(lambda _: condition())

    def settle(self):
        self.wait(lambda: self.run("return !document.querySelector('[aria-busy=true]')"))

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def text(self, selector):
        """Return what can be read of an element; nothing if it is hidden."""
        code = "const e = document.querySelector(arguments[0]);"
        return self.run(code + "return e.checkVisibility() ? e.innerText : ''", selector)

    def click(self, selector):
        self.find(selector).click()
        self.settle()

    def choose(self, selector, text):
        Select(self.find(selector)).select_by_visible_text(text)
        self.settle()

    def slide(self, selector, value):
        code = "const [e, value] = arguments; e.value = value; e.dispatchEvent(new Event('input'))"
        self.run(code, self.find(selector), value)

    def type(self, selector, text):
        self.find(selector).send_keys(Keys.CONTROL, "a")
        self.find(selector).send_keys(str(text), Keys.ENTER)
        self.settle()

    def add(self, *files):
        self.find("#picker").send_keys("\n".join(map(str, files)))
        self.settle()

    def _pointer(self, pane, x, y):
        pane = self.find(f"#{pane} .pane")
        # From beside it, since Firefox skips a move to where the last one ended.
        actions = ActionChains(self.driver, 0).move_to_element_with_offset(pane, x - 1, y)
        return actions.move_to_element_with_offset(pane, x, y)

    def point(self, pane, x=0, y=0):
        """Point so many pixels off a pane's centre, and return the row and the column there."""
        self._pointer(pane, x, y).perform()
        last = []

        def is_steady():
            last.append(self.text("#position"))
            return last[-1] and last[-3:] == last[-1:] * 3

        self.wait(is_steady)
        return tuple(map(int, re.findall(r"\d+", last[-1])))

    def readout(self, pane):
        return [float(value) for value in self.text(f"#{pane} .value").split(",")]

    def zoom(self, pane, x, y, clicks):
        origin = ScrollOrigin.from_element(self.find(f"#{pane} .pane"), x, y)
        self._pointer(pane, x, y).perform()
        # One by one, since OpenSeadragon drops a click that it handles within 50 ms of the last.
        for _ in range(clicks):
            ActionChains(self.driver, 0).scroll_from_origin(origin, 0, -120).perform()
            self.driver.execute_async_script("setTimeout(arguments[0], 100)")
        self.settle()

    def drag(self, pane, x, y, *, shift=False):
        actions = self._pointer(pane, 0, 0)
        if shift:
            actions.key_down(Keys.SHIFT)
        actions.click_and_hold().move_by_offset(x, y).release()
        if shift:
            actions.key_up(Keys.SHIFT)
        actions.perform()
        self.settle()

    def picture(self, pane):
        """Return the picture that a pane shows on screen, without the backdrop around it."""
        shot = PIL.Image.open(io.BytesIO(self.find(f"#{pane} .pane").screenshot_as_png))
        pixels = np.asarray(shot.convert("RGB"))
        shown = (pixels != (13, 17, 23)).any(axis=2)
        rows, columns = shown[:, shown.shape[1] // 2], shown[shown.shape[0] // 2]
        return pixels[rows][:, columns]

    def download(self):
        """Return the name of the result, and its files."""
        self.click("#download")
        path = self.wait(lambda: next(filter(zipfile.is_zipfile, self.downloads.glob("*.zip")), 0))
        with zipfile.ZipFile(path) as archive:
            files = {name: archive.read(name) for name in archive.namelist() if name[-1] != "/"}
        path.unlink()
        return path.name, files
