//! `kuryrctl cluster up` and `down`.

use std::fmt::{self, Display};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use kuryr_core::cluster::{Choice, Cluster, ClusterNetwork, Mode, Nodes, Spec, Step};
use neutron_client::Cloud;
use serde::Serialize;

use crate::Output;

const MOST_BYTES: u64 = 4 << 20;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Make the cluster's networks match the file and the flags, and print the drivers' flags
    Up {
        #[command(flatten)]
        target: Target,
        /// The cluster's description, in YAML or JSON
        #[arg(long, short)]
        file: Option<PathBuf>,
        /// Nodes behind the API server's load balancer [default: the file's, or 1]
        #[arg(long, value_name = "N")]
        control_plane: Option<usize>,
        /// Other nodes [default: the file's, or 2]
        #[arg(long, value_name = "N")]
        workers: Option<usize>,
        /// Where the router's gateway is: a name, an id, auto or none [default: the file's, or auto]
        #[arg(long, value_name = "NETWORK")]
        external_network: Option<Choice>,
    },
    /// Remove the cluster's networks, and all that its drivers made
    Down {
        #[command(flatten)]
        target: Target,
        /// Go ahead even if servers or other people's resources still rely on them
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
pub(crate) struct Target {
    /// The cluster's name, as its drivers' --cluster has it
    name: String,
    /// The cloud of clouds.yaml [default: OS_CLOUD, or the OS_* variables]
    #[arg(long, value_name = "NAME")]
    cloud: Option<String>,
    /// Print the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub(crate) async fn run(command: Command, output: Output) -> Result<ExitCode> {
    match command {
        Command::Up { target, file, control_plane, workers, external_network } => {
            let read = |path: PathBuf| read(&path).with_context(|| path.display().to_string());
            let mut spec = file.map(read).transpose()?.unwrap_or_default();
            spec.control_plane = control_plane.map_or(spec.control_plane, Nodes::Count);
            spec.workers = workers.map_or(spec.workers, Nodes::Count);
            spec.external_network = external_network.unwrap_or(spec.external_network);
            up(&target, &spec, output).await?;
        }
        Command::Down { target, force } => down(&target, force, output).await?,
    }
    Ok(ExitCode::SUCCESS)
}

fn read(path: &Path) -> Result<Spec> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MOST_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MOST_BYTES, "it is larger than 4 MiB");
    Ok(Spec::from_yaml(bytes)?)
}

impl Target {
    async fn cluster(&self) -> Result<Cluster> {
        let cloud = match &self.cloud {
            Some(name) => Cloud::named(name).await?,
            None => Cloud::from_env().await?,
        };
        Ok(Cluster::connect(&cloud, &self.name).await?)
    }
}

/// Counts steps on standard error, so that standard output holds only the result.
fn progress(count: &mut usize, total: usize) -> impl FnMut(&Step) + Send {
    move |step| {
        *count += 1;
        let (total, width) = (total.max(*count), total.to_string().len());
        _ = writeln!(std::io::stderr(), "[{count:>width$}/{total}] {step}");
    }
}

async fn up(target: &Target, spec: &Spec, output: Output) -> Result<()> {
    let cluster = target.cluster().await?;
    let plan = cluster.plan(spec).await?;
    if target.dry_run {
        return output.print(&plan);
    }
    let network = cluster.apply(&plan, progress(&mut 0, plan.steps().len())).await.context(
        "the cluster is not complete; `cluster up` carries on from here, and `cluster down` undoes it",
    )?;
    let (changes, notes) = (plan.steps().len(), plan.notes().to_vec());
    output.print(&Up { driver_flags: DriverFlags::of(&network), network, changes, notes })
}

async fn down(target: &Target, force: bool, output: Output) -> Result<()> {
    let cluster = target.cluster().await?;
    let teardown = cluster.plan_destroy().await?;
    if target.dry_run {
        return output.print(&teardown);
    }
    ensure!(
        force || teardown.obstacles().is_empty(),
        "nothing was changed, because:\n  {}\nRemove those first, or use --force.",
        teardown.obstacles().join("\n  ")
    );
    let (teardown, mut changes) = (if force { teardown.force() } else { teardown }, 0);
    cluster.destroy(&teardown, progress(&mut changes, teardown.steps().len())).await?;
    output.print(&Down { cluster: &target.name, changes })
}

/// All that each program needs besides its credentials.
#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct DriverFlags {
    kuryr_controller: Vec<String>,
    kuryr_node: Vec<String>,
    kuryr_docker: Vec<String>,
    /// For `docker network create`.
    docker_network: Vec<String>,
}

impl DriverFlags {
    fn of(network: &ClusterNetwork) -> Self {
        let ClusterNetwork { pod_subnet, pod_security_group: group, .. } = network;
        let cluster = format!("--cluster={}", network.cluster);
        let mode = format!("--mode={}", network.mode);
        let mut shared = vec![
            cluster.clone(),
            format!("--pod-subnet={pod_subnet}"),
            format!("--service-subnet={}", network.service_subnet),
            format!("--router={}", network.router),
        ];
        shared.extend(network.service_range.map(|it| format!("--service-range={it}")));
        shared.extend(network.external_network.map(|id| format!("--external-network={id}")));
        let mut docker_network = vec![
            "--driver=kuryr".into(),
            "--ipam-driver=kuryr".into(),
            format!("--ipam-opt=neutron.subnet.uuid={pod_subnet}"),
        ];
        if network.mode == Mode::Vlan {
            shared.push(format!("--security-group={group}"));
            docker_network.push(format!("--opt=neutron.security-groups={group}"));
        } else {
            shared.push("--no-pod-groups".into());
        }
        Self {
            kuryr_node: shared.iter().chain([&mode]).cloned().collect(),
            kuryr_controller: shared,
            kuryr_docker: vec![cluster, mode],
            docker_network,
        }
    }
}

impl Display for DriverFlags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut command = |program, flags: &[String], rest| {
            writeln!(f, "  {program} \\\n    {}{rest}", flags.join(" \\\n    "))
        };
        command("kuryr-controller", &self.kuryr_controller, "")?;
        command("kuryr-node", &self.kuryr_node, "")?;
        command("kuryr-docker", &self.kuryr_docker, "")?;
        command("docker network create", &self.docker_network, " pods")
    }
}

#[derive(Serialize)]
struct Up {
    #[serde(flatten)]
    network: ClusterNetwork,
    driver_flags: DriverFlags,
    changes: usize,
    notes: Vec<String>,
}

impl Display for Up {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let network = &self.network;
        let already = if self.changes == 0 { "already " } else { "" };
        writeln!(f, "Cluster {} is {already}up.", network.cluster)?;
        self.notes.iter().try_for_each(|note| writeln!(f, "note: {note}"))?;

        let width = network.nodes.iter().map(|node| node.name.len()).max().unwrap_or(0).max(4);
        writeln!(f, "\n{:width$}  {:15}  PORT", "NODE", "ADDRESS")?;
        for node in &network.nodes {
            writeln!(f, "{:width$}  {:15}  {}", node.name, node.address, node.port)?;
        }
        writeln!(f)?;
        if let Some(api) = &network.api {
            let outside = api.external.map(|it| format!(", from outside https://{it}"));
            writeln!(f, "API server     https://{}{}", api.internal, outside.unwrap_or_default())?;
        }
        if let Some(range) = network.service_range {
            writeln!(f, "Service range  {range}")?;
        }
        write!(f, "\nStart the drivers with:\n{}", self.driver_flags)
    }
}

#[derive(Serialize)]
struct Down<'a> {
    cluster: &'a str,
    changes: usize,
}

impl Display for Down<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.changes {
            0 => write!(f, "This project has nothing of a cluster called {}.", self.cluster),
            _ => write!(f, "Cluster {} is gone.", self.cluster),
        }
    }
}
