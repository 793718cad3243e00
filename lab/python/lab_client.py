"""Just enough of an OpenStack client for the lab's own scripts."""

import os
import time
from collections.abc import Callable
from typing import Any

import requests
import yaml

KEYSTONE = "http://127.0.0.1:5000/v3"
NEUTRON = "http://127.0.0.1:9696/v2.0"
OCTAVIA = "http://127.0.0.1:9876/v2/lbaas"

# Whatever the service sent.
Json = Any


class Cloud:
    """A session authenticated as one entry of the lab's clouds.yaml."""

    def __init__(self, name: str) -> None:
        with open(os.environ["OS_CLIENT_CONFIG_FILE"]) as file:
            self.auth = yaml.safe_load(file)["clouds"][name]["auth"]
        self.http = requests.Session()
        self.http.trust_env = False
        self.login()

    def login(self) -> None:
        domain = {"id": "default"}
        user = {"name": self.auth["username"], "password": self.auth["password"], "domain": domain}
        request = {
            "identity": {"methods": ["password"], "password": {"user": user}},
            "scope": {"project": {"name": self.auth["project_name"], "domain": domain}},
        }
        reply = self.call("POST", f"{KEYSTONE}/auth/tokens", {"auth": request})
        self.http.headers["X-Auth-Token"] = reply.headers["X-Subject-Token"]
        self.project_id = reply.json()["token"]["project"]["id"]

    def call(self, method: str, url: str, body: Json = None) -> requests.Response:
        reply = self.http.request(method, url, json=body, timeout=120)
        if not reply.ok:
            raise RuntimeError(f"{method} {url}: {reply.status_code} {reply.text}")
        return reply

    def get(self, url: str) -> Json:
        """Returns the resource or list at `url`, without its envelope."""
        body = self.call("GET", url).json()
        return next(value for key, value in body.items() if not key.endswith("links"))

    def create(self, url: str, kind: str, /, **fields: Json) -> Json:
        return self.call("POST", url, {kind: fields}).json()[kind]

    def update(self, url: str, kind: str, /, **fields: Json) -> Json:
        return self.call("PUT", url, {kind: fields}).json()[kind]

    def delete(self, url: str) -> None:
        self.call("DELETE", url)


def wait_for(what: str, condition: Callable[[], bool], timeout: float = 120) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{what}: not within {timeout} s")
        time.sleep(0.1)
