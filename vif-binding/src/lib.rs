//! Plugs Neutron ports into Linux network namespaces.
