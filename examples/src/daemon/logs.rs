//! Logs on standard error: `RUST_LOG` says which, and `KURYR_LOG_FORMAT` says how.

use std::{env, io};

use anyhow::{Context, Result, bail};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::layer;
use tracing_subscriber::prelude::*;

use super::metrics::Counting;

pub(super) fn start() -> Result<()> {
    let variable = |name| env::var(name).ok().filter(|it: &String| !it.is_empty());
    let targets = variable("RUST_LOG").unwrap_or_else(|| "info".into());
    let targets: Targets = targets.parse().context("cannot read RUST_LOG")?;
    let lines = layer().with_writer(io::stderr);
    let lines = match variable("KURYR_LOG_FORMAT").as_deref() {
        None | Some("text") => lines.boxed(),
        Some("json") => lines.json().flatten_event(true).with_span_list(false).boxed(),
        Some(other) => bail!("KURYR_LOG_FORMAT is {other:?}, and must be text or json"),
    };
    // What is counted does not depend on what is printed.
    let counted = Targets::new().with_default(Level::WARN).with_target("kuryr", Level::DEBUG);
    let layers = lines.with_filter(targets).and_then(Counting.with_filter(counted));
    Ok(tracing_subscriber::registry().with(layers).try_init()?)
}
