"""A report in Firefox. Debian has it as firefox-esr, and conda-forge has geckodriver."""

import shutil

import pytest
from selenium.webdriver import ActionChains, Firefox, FirefoxOptions, FirefoxService
from selenium.webdriver.support.wait import WebDriverWait

from penult.service import write_report
from tests.service.viewer.made_runs import faulty_run

FIREFOX, DRIVER = shutil.which("firefox-esr") or shutil.which("firefox"), shutil.which("geckodriver")
# Its requests for updates and telemetry must not leave the machine.
OFFLINE = {"network.dns.disabled": True, "network.proxy.type": 0}
FIND = "return [...document.querySelectorAll(arguments[0])].find(each => each.textContent.includes(arguments[1]))"


@pytest.mark.skipif(not (FIREFOX and DRIVER), reason="needs Firefox and geckodriver on the path")
def test_a_report_works_in_firefox(tmp_path):
    run = faulty_run(tmp_path / "run.zarr", previews="image")
    report = write_report(run, tmp_path / "report.html", methods="pca", keep_ids=True, keep_previews=True)
    options = FirefoxOptions()
    options.binary_location = FIREFOX
    for argument in ("--headless", "--width=1400", "--height=1400"):
        options.add_argument(argument)
    for name, value in OFFLINE.items():
        options.set_preference(name, value)
    with Firefox(options, FirefoxService(DRIVER)) as firefox:

        def found(selector, words=""):
            return WebDriverWait(firefox, 120, 0.05).until(lambda _: firefox.execute_script(FIND, selector, words))

        firefox.get(report.as_uri())
        found("#findings button", "suspect labels in train").click()
        found("#samples [title='=train-3']").click()
        found("#sample h2", "=train-3")
        assert (
            firefox.execute_async_script(
                "arguments[0].decode().then(() => arguments[1](arguments[0].naturalWidth))", found("#sample img")
            )
            == 11
        )
        found("#selection button", "Clear").click()
        firefox.execute_script("arguments[0].scrollIntoView({block: 'center'})", canvas := found("#embedding canvas"))
        lasso = ActionChains(firefox, duration=0).move_to_element_with_offset(canvas, -200, -200).click_and_hold()
        lasso.move_by_offset(200, 0).move_by_offset(0, 400).move_by_offset(-200, 0).release().perform()
        selection = found("#selection b", "of 120 selected").text
        assert 10 < int(selection.split()[0]) < 110
        firefox.refresh()
        found("#selection b", selection)
        for drawn in ("#loss .trace", "#cka .hm", "#pairs[data-step]", ".neighbours img"):
            found(drawn)
        assert firefox.execute_script("return document.querySelectorAll('.card.empty').length") == 0
