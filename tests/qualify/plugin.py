"""A pytest plugin that journals each test as it goes, so that a killed stage loses nothing."""

import faulthandler
import json
import os
import signal

import pytest


def pytest_addoption(parser):
    parser.addoption("--journal", help="the file that gets a line of JSON for each event")


def pytest_configure(config):
    config.pluginmanager.register(Journal(config.getoption("--journal")))
    # Before a stage is killed, it is asked where it is stuck. Capture takes the usual descriptor.
    faulthandler.register(signal.SIGUSR1, os.dup(2), chain=False)


class Journal:
    def __init__(self, path):
        self._path = path

    def _write(self, **event):
        with open(self._path, "a", encoding="utf-8") as file:
            print(json.dumps(event), file=file)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session):
        self._write(collected=len(session.items))

    def pytest_collectreport(self, report):
        if not report.passed:
            self._outcome(report)

    def pytest_runtest_logstart(self, nodeid):
        self._write(started=nodeid)

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self._outcome(report, dict(report.user_properties))

    def pytest_runtest_logfinish(self, nodeid):
        self._write(finished=nodeid)

    def _outcome(self, report, figures=None):
        text = report.longreprtext
        if report.skipped:
            text = report.longrepr[2].removeprefix("Skipped: ")
        self._write(test=report.nodeid, outcome=report.outcome, text=text, figures=figures)
