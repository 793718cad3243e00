//! Reference drivers that put containers and share servers on Neutron.
