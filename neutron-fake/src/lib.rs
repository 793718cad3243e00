//! An in-process Keystone, Neutron and Octavia for tests.
