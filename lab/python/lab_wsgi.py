"""Loads an OpenStack API under gunicorn: `gunicorn 'lab_wsgi:load("neutron")'`."""

import importlib
import os
import sys
from wsgiref.types import WSGIApplication


def load(service: str) -> WSGIApplication:
    # The services parse sys.argv as they are imported, and would choke on
    # gunicorn's options.
    sys.argv[1:] = os.environ["LAB_SERVICE_ARGS"].split()
    return importlib.import_module(f"{service}.wsgi.api").application
