//! A cluster's networks from one description, for Magnum-like tooling. A plain member may do it all.
//!
//! ```no_run
//! use kuryr_core::cluster::{Cluster, Nodes, Spec};
//! # async fn example(cloud: kuryr_core::neutron_client::Cloud) -> kuryr_core::Result<()> {
//! let cluster = Cluster::connect(&cloud, "prod").await?;
//! let mut spec = Spec::default();
//! spec.workers = Nodes::Count(5);
//!
//! let plan = cluster.plan(&spec).await?;
//! print!("{plan}");
//! let network = cluster.apply(&plan, |step| println!("{step}")).await?;
//! println!("boot the first server on port {}", network.nodes[0].port);
//!
//! cluster.destroy(&cluster.plan_destroy().await?, |_| {}).await?;
//! # Ok(()) }
//! ```
//!
//! Nothing is stored but the marks on the resources themselves. So any machine can carry on where
//! another stopped, and dropping a future loses nothing. A cluster must have one writer at a time.

mod execute;
mod inventory;
mod network;
mod plan;
mod plan_api;
mod remove;
mod spec;
mod step;
mod teardown;
mod traces;

use neutron_client::octavia::Octavia;
use neutron_client::{Cloud, Neutron, ProjectId};

use self::network::Known;
pub use self::network::{ApiEndpoint, ClusterNetwork, Mode, Node};
pub use self::plan::Plan;
pub use self::spec::{Choice, Nodes, Spec, SubnetSpec};
pub use self::step::Step;
pub use self::teardown::Teardown;
use crate::{Error, ErrorKind, Owner, Result, join};

/// The cluster of one name in one project. It need not exist yet. Cheap to clone.
#[derive(Debug, Clone)]
pub struct Cluster {
    neutron: Neutron,
    octavia: Octavia,
    project: ProjectId,
    owner: Owner,
}

impl Cluster {
    /// The cluster called `name` in the project that `cloud` logs in to.
    ///
    /// The name is what its drivers get as their cluster. It has up to 63 letters, digits, `.`,
    /// `_` and `-`.
    pub async fn connect(cloud: &Cloud, name: &str) -> Result<Self> {
        spec::check_name("cluster", name)?;
        Ok(Self {
            owner: Owner::cluster_wide(name, "cluster")?,
            neutron: cloud.neutron()?,
            octavia: cloud.octavia()?,
            project: cloud.project_id().await?,
        })
    }

    /// The cluster's name.
    pub fn name(&self) -> &str {
        self.owner.cluster()
    }

    /// What it would take to make the cloud match `spec`. This only reads.
    pub async fn plan(&self, spec: &Spec) -> Result<Plan> {
        spec.check()?;
        let (inventory, existing) = tokio::try_join!(self.inventory(), self.existing(spec))?;
        plan::plan(spec, &inventory, &existing)
    }

    /// Carries out a plan, and tells `progress` of each step as it starts.
    ///
    /// After an error or an interruption, plan again: what was done stays, and is not repeated.
    pub async fn apply(
        &self,
        plan: &Plan,
        mut progress: impl FnMut(&Step) + Send,
    ) -> Result<ClusterNetwork> {
        self.check_is_mine(&plan.made_for)?;
        let mut known = plan.known.clone();
        self.execute(plan.steps(), &mut known, &mut progress).await?;
        known.describe(self.name())
    }

    /// What it would take to remove the cluster, with all that its drivers made. This only reads.
    pub async fn plan_destroy(&self) -> Result<Teardown> {
        Ok(teardown::everything(&self.inventory().await?))
    }

    /// Carries out a teardown, and then looks again until nothing of the cluster is left.
    ///
    /// If there are [obstacles](Teardown::obstacles), this writes nothing unless the teardown is
    /// [forced](Teardown::force). Stop the drivers first, or they will make their resources anew.
    pub async fn destroy(
        &self,
        teardown: &Teardown,
        mut progress: impl FnMut(&Step) + Send,
    ) -> Result<()> {
        const ROUNDS: usize = 3;
        self.check_is_mine(&teardown.made_for)?;
        let mut left = teardown.clone();
        for _ in 0..ROUNDS {
            if !teardown.is_forced {
                left.check_is_clear()?;
            }
            if left.steps().is_empty() {
                return left.check_is_clear();
            }
            self.execute(left.steps(), &mut Known::default(), &mut progress).await?;
            left = self.plan_destroy().await?;
        }
        if left.steps().is_empty() {
            return left.check_is_clear();
        }
        let examples = join(left.steps().iter().take(3), ", ");
        let message = format!("new resources keep appearing ({examples}); stop the drivers first");
        Err(Error::new(ErrorKind::InUse, message))
    }

    fn check_is_mine(&self, (owner, project): &(Owner, ProjectId)) -> Result<()> {
        if (owner, project) == (&self.owner, &self.project) {
            return Ok(());
        }
        let name = owner.cluster();
        Err(Error::invalid(format!("the plan is for the cluster {name} of project {project}")))
    }
}
