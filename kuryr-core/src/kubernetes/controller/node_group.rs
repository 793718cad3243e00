//! The security group of the nodes' own ports, and by default of pods that no policy selects. It
//! admits every pod, whatever groups that has.

use neutron_client::neutron::{IpVersion, RuleSpec, SecurityGroupCreate, SecurityGroupFilter};

use super::Context;
use crate::Result;
use crate::kubernetes::marks;
use crate::kubernetes::queue::Queue;

pub(super) async fn run(cx: &Context) {
    if !cx.config.pod_groups {
        return;
    }
    let queue = &Queue::new();
    queue.push("nodes");
    let resync = |key| async move {
        queue.push_in(key, cx.config.resync_every);
        ensure(cx).await
    };
    queue.run("security group", 1, resync).await;
}

async fn ensure(cx: &Context) -> Result<()> {
    let (mark, project) = (marks::nodes(&cx.config.cluster)?.mark(), &cx.layout.project);
    let body = SecurityGroupCreate::new()
        .name(format!("kuryr-{}-nodes", cx.config.cluster))
        .description(&mark)
        .project(project);
    let key = SecurityGroupFilter::new().description(&mark).project(project);
    let group = cx.neutron.security_groups().create_or_adopt(&body, &key).await?;

    let mut rules = vec![RuleSpec::egress(IpVersion::V4), RuleSpec::egress(IpVersion::V6)];
    rules.extend(cx.layout.blocks().into_iter().map(|it| RuleSpec::ingress(it.into()).remote(it)));
    cx.neutron.security_groups().set_rules(group.id, &rules).await?;
    Ok(())
}
