//! What resources are made of: tolerant decoders, and the macros that declare models, request
//! bodies and filters. `neutron/subnet_pool.rs` is a short example of them all.

#[macro_use]
mod model;
#[macro_use]
mod request;
#[macro_use]
mod resource;

pub(crate) mod decode;
pub(crate) mod envelope;

pub(crate) use request::Fields;
