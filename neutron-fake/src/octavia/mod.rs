//! Octavia's API, none of which is implemented yet.

use crate::account::Caller;
use crate::call::Reply;
use crate::error::Result;
use crate::kind::Kind;
use crate::state::State;
use crate::{ApiError, Call};

pub(crate) static KINDS: &[&Kind] = &[];

pub(crate) fn forbidden() -> ApiError {
    ApiError::new(403, "PolicyForbidden", "Policy does not allow this request to be performed.")
}

pub(crate) fn serve(_: &mut State, _: &Caller, call: &Call) -> Result<Reply> {
    Err(ApiError::unimplemented(call))
}
