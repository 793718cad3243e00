//! `kuryrctl plan`: what Services would get in an empty cloud.

use std::fmt;
use std::io::Read;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use kuryr_core::service::{self, Definition, Layout, Observed, Plan, Provider, Wanted};
use serde::Serialize;

use crate::Output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Services with their EndpointSlices or Endpoints, as YAML or JSON; - for standard input
    file: PathBuf,

    /// The Octavia provider to plan for
    #[arg(long, default_value = "ovn")]
    provider: String,
}

#[derive(Serialize)]
struct Plans(Vec<Plan>);

impl fmt::Display for Plans {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|plan| writeln!(f, "{plan}"))
    }
}

pub(crate) fn run(Args { file, provider }: Args, output: Output) -> Result<ExitCode> {
    let read = || {
        let mut bytes = Vec::new();
        if file.as_os_str() == "-" {
            std::io::stdin().read_to_end(&mut bytes)?;
        } else {
            bytes = std::fs::read(&file)?;
        }
        anyhow::Ok(Definition::read(&bytes)?)
    };
    let definitions = read().with_context(|| format!("cannot read {}", file.display()))?;
    ensure!(!definitions.is_empty(), "there is no Service in {}", file.display());
    let plans = definitions.iter().map(|definition| {
        let layout = Layout::assumed(definition, Provider::named(&provider));
        service::plan(&Wanted::of(definition, &layout), &Observed::default())
    });
    output.print(&Plans(plans.collect()))?;
    Ok(ExitCode::SUCCESS)
}
