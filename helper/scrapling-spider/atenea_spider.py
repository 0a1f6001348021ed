"""Runs the crawl helper from a checkout, under a Python that has Scrapling and not Atenea."""

import runpy
import sys
from pathlib import Path

root = Path(__file__).resolve().parents[2]
sys.path += [str(root / folder) for folder in (".", "helper", "supervision", "wire")]
runpy.run_module("atenea_helper.spider", run_name="__main__")
