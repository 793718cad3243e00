//! `kuryrctl plan`: what Services and NetworkPolicies would get in an empty cloud.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use kuryr_core::manifest;
use kuryr_core::policy::{self, Blueprint, Peers, Snapshot};
use kuryr_core::service::{self, Definition, Layout, Observed, Plan, Provider, Wanted};
use serde::Serialize;

use crate::Output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Services, NetworkPolicies and the objects that they refer to, as YAML or JSON; - for standard input
    file: PathBuf,

    /// The Octavia provider to plan for
    #[arg(long = "load-balancer-provider", value_name = "NAME", default_value = "ovn")]
    provider: String,
}

#[derive(Serialize)]
struct Plans {
    services: Vec<Plan>,
    policies: Option<Policies>,
}

/// What all the NetworkPolicies need together.
#[derive(Serialize)]
struct Policies {
    #[serde(skip)]
    plan: policy::Plan,
    security_groups: BTreeMap<String, Vec<String>>,
    address_groups: BTreeMap<String, Vec<String>>,
    /// The groups of each pod that a policy selects.
    pods: BTreeMap<String, Vec<String>>,
    notices: Vec<policy::Notice>,
}

impl Policies {
    fn of(cluster: &Snapshot) -> Self {
        fn texts(items: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
            items.into_iter().map(|it| it.to_string()).collect()
        }
        let it = Blueprint::new(cluster, Peers::AddressGroups);
        let selected = it.pods().filter(|(.., membership)| membership.is_selected());
        Self {
            security_groups: it.groups().map(|(name, all)| (name.into(), texts(all))).collect(),
            address_groups: it
                .address_groups()
                .map(|(name, all)| (name.into(), texts(all)))
                .collect(),
            pods: selected
                .map(|(ns, name, it)| (format!("{ns}/{name}"), texts(it.groups())))
                .collect(),
            notices: it.notices().to_vec(),
            plan: it.plan(),
        }
    }
}

impl fmt::Display for Plans {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.services.iter().try_for_each(|plan| writeln!(f, "{plan}"))?;
        let Some(Policies { plan, pods, .. }) = &self.policies else { return Ok(()) };
        writeln!(f, "NetworkPolicies")?;
        plan.to_string().lines().try_for_each(|line| writeln!(f, "  {line}"))?;
        pods.iter().try_for_each(|(pod, groups)| writeln!(f, "  pod {pod} is in {groups:?}"))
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
        let (objects, mut cluster) = (manifest::read(&bytes)?, Snapshot::default());
        objects.iter().try_for_each(|object| cluster.add(object).map(drop))?;
        anyhow::Ok((Definition::gather(objects)?, cluster))
    };
    let (definitions, cluster) =
        read().with_context(|| format!("cannot read {}", file.display()))?;
    let policies = (!cluster.policies.is_empty()).then(|| Policies::of(&cluster));
    ensure!(
        !definitions.is_empty() || policies.is_some(),
        "there is no Service and no NetworkPolicy in {}",
        file.display()
    );
    let plans = definitions.iter().map(|definition| {
        let layout = Layout::assumed(definition, Provider::named(&provider));
        service::plan(&Wanted::of(definition, &layout), &Observed::default())
    });
    output.print(&Plans { services: plans.collect(), policies })?;
    Ok(ExitCode::SUCCESS)
}
