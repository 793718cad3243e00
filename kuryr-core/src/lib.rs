//! Container networking on OpenStack Neutron.
