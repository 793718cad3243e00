//! The one place that decides a pod's exact security groups.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use neutron_client::SecurityGroupId;

use super::Agent;
use crate::Result;

pub(super) type Groups = BTreeSet<SecurityGroupId>;

impl Agent {
    /// `chosen` are the groups that `kuryr/security-groups` names, and `usual` those of a pod that
    /// chooses none. This is on the pod's start path; a transient error means "try again later".
    pub(super) async fn groups(
        &self,
        _pod: &Pod,
        chosen: Option<Groups>,
        usual: &Groups,
    ) -> Result<Groups> {
        Ok(chosen.unwrap_or_else(|| usual.clone()))
    }
}
