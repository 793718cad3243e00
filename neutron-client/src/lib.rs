//! A typed client for OpenStack Neutron and Octavia.
