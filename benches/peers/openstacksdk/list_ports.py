"""Lists every port, and prints how many addresses they hold and the CPU seconds that took."""

import time

import openstack

network = openstack.connect(cloud="bench").network
list(network.ports(name="none"))

before = time.process_time()
ports = list(network.ports(limit=1000))
spent = time.process_time() - before
print(sum(len(port.fixed_ips) for port in ports), spent)
