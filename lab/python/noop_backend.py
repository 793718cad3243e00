"""Finishes the operations of Octavia's `noop_driver` provider.

That provider accepts everything, including the HTTP listeners and L7 policies
that OVN refuses, but never reports back, so its load balancers would stay in
PENDING_CREATE for ever. This reports success for it through the driver agent, as
a real provider does. Validation, storage and locking remain Octavia's own.
"""

import sys
import time

import pymysql
from octavia_lib.api.drivers.driver_lib import DriverLibrary

# Also how long a load balancer stays pending, so that clients do meet a 409.
INTERVAL = 0.3

# For each key of a status report, children first: how to find the objects (x)
# that belong to a load balancer.
TREE = {
    "l7rules": """l7rule x JOIN l7policy p ON p.id = x.l7policy_id
                  JOIN listener l ON l.id = p.listener_id WHERE l.load_balancer_id""",
    "l7policies": "l7policy x JOIN listener l ON l.id = x.listener_id WHERE l.load_balancer_id",
    "healthmonitors": "health_monitor x JOIN pool p ON p.id = x.pool_id WHERE p.load_balancer_id",
    "members": "member x JOIN pool p ON p.id = x.pool_id WHERE p.load_balancer_id",
    "pools": "pool x WHERE x.load_balancer_id",
    "listeners": "listener x WHERE x.load_balancer_id",
    "loadbalancers": "load_balancer x WHERE x.id",
}


def main() -> None:
    agent = DriverLibrary()
    database = pymysql.connect(
        unix_socket=sys.argv[1], user="root", database="octavia", autocommit=True
    )

    def query(statement: str, *args: str) -> tuple[tuple[str, str], ...]:
        with database.cursor() as cursor:
            cursor.execute(statement, args)
            return cursor.fetchall()

    def finish(lb_id: str, deleting: bool) -> None:
        for kind, source in TREE.items():
            rows = query(f"SELECT x.id, x.provisioning_status FROM {source} = %s", lb_id)
            report = [
                {"id": id_, "provisioning_status": "DELETED"}
                if deleting or status == "PENDING_DELETE"
                else {"id": id_, "provisioning_status": "ACTIVE", "operating_status": "ONLINE"}
                for id_, status in rows
                if deleting or status.startswith("PENDING_")
            ]
            if report:
                agent.update_loadbalancer_status({kind: report})

    while True:
        pending = query(
            "SELECT id, provisioning_status FROM load_balancer"
            " WHERE provider = 'noop_driver' AND provisioning_status LIKE %s",
            "PENDING%",
        )
        time.sleep(INTERVAL)
        for lb_id, status in pending:
            finish(lb_id, deleting=status == "PENDING_DELETE")


if __name__ == "__main__":
    main()
