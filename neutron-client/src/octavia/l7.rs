//! L7 policies and their rules.

use super::{Octavia, OperatingStatus, ProvisioningStatus};
use crate::api::Kind;
use crate::{Api, L7PolicyId, L7RuleId, ListenerId, PoolId, ProjectId, Timestamp};

model! {
    /// What a listener does with the HTTP requests that match all of some rules.
    pub struct L7Policy {
        /// Its id.
        id: L7PolicyId,
        /// Its name, which need not be unique.
        name: String,
        /// Free text.
        description: String,
        /// Its owner.
        project_id or "tenant_id": Option<ProjectId>,
        /// How its last change went.
        provisioning_status: ProvisioningStatus,
        /// Whether it works.
        operating_status: OperatingStatus,
        /// Whether it is switched on.
        admin_state_up: bool = true,
        /// Its listener.
        listener_id: ListenerId,
        /// Its place among the listener's policies, from 1.
        position: Option<u32>,
        /// What it does.
        action: L7Action,
        /// The pool that it sends requests to.
        redirect_pool_id: Option<PoolId>,
        /// The URL that it redirects to.
        redirect_url: Option<String>,
        /// What it puts before a request's path, to redirect.
        redirect_prefix: Option<String>,
        /// The status of its redirects.
        redirect_http_code: Option<u16>,
        /// Its rules.
        rules: Vec<L7RuleId>,
        /// Its tags.
        tags: Vec<String>,
        /// When it was created.
        created_at: Option<Timestamp>,
        /// When it last changed.
        updated_at: Option<Timestamp>,
    }

    /// One test of an HTTP request.
    pub struct L7Rule {
        /// Its id.
        id: L7RuleId,
        /// Its owner.
        project_id or "tenant_id": Option<ProjectId>,
        /// How its last change went.
        provisioning_status: ProvisioningStatus,
        /// Whether it works.
        operating_status: OperatingStatus,
        /// Whether it is switched on.
        admin_state_up: bool = true,
        /// The part of the request that it looks at.
        rule_type as "type": L7RuleType,
        /// The name of the header, cookie or field.
        key: Option<String>,
        /// How it compares.
        compare_type: CompareType,
        /// What it compares with.
        value: String,
        /// Whether it matches when the comparison fails.
        invert: bool = false,
        /// Its tags.
        tags: Vec<String>,
        /// When it was created.
        created_at: Option<Timestamp>,
        /// When it last changed.
        updated_at: Option<Timestamp>,
    }
}

open_enum! {
    /// What an L7 policy does with a request.
    pub enum L7Action {
        /// Answers 403.
        Reject = "REJECT",
        /// Sends it to another pool.
        RedirectToPool = "REDIRECT_TO_POOL",
        /// Redirects the client to a URL.
        RedirectToUrl = "REDIRECT_TO_URL",
        /// Redirects it to the same path elsewhere.
        RedirectPrefix = "REDIRECT_PREFIX",
    }

    /// The part of a request that a rule looks at.
    pub enum L7RuleType {
        /// Its path.
        Path = "PATH",
        /// Its host name.
        HostName = "HOST_NAME",
        /// The extension at the end of its path.
        FileType = "FILE_TYPE",
        /// The header that the key names.
        Header = "HEADER",
        /// The cookie that the key names.
        Cookie = "COOKIE",
        /// Whether the client showed a certificate.
        SslConnHasCert = "SSL_CONN_HAS_CERT",
        /// The result of verifying it.
        SslVerifyResult = "SSL_VERIFY_RESULT",
        /// The field of its subject that the key names.
        SslDnField = "SSL_DN_FIELD",
    }

    /// How a rule compares.
    pub enum CompareType {
        /// The whole text.
        EqualTo = "EQUAL_TO",
        /// Its start.
        StartsWith = "STARTS_WITH",
        /// Its end.
        EndsWith = "ENDS_WITH",
        /// Any part.
        Contains = "CONTAINS",
        /// By a regular expression.
        Regex = "REGEX",
    }
}

resource! {
    L7Policy { id: L7PolicyId } = Kind::new("lbaas/l7policies", "l7policy", "l7policies");
    state = |policy| policy.provisioning_status.to_string();
    get, list(L7PolicyFilter)
}

resource! {
    L7Rule { id: L7RuleId } = Kind::new("rules", "rule", "rules");
    state = |rule| rule.provisioning_status.to_string();
    get, list(L7RuleFilter)
}

impl Octavia {
    /// Reads L7 policies.
    pub fn l7_policies(&self) -> Api<L7Policy> {
        self.service.api()
    }

    /// Reads the rules of one L7 policy.
    pub fn l7_rules(&self, policy: L7PolicyId) -> Api<L7Rule> {
        self.l7_policies().nested(policy)
    }
}

body! {
    /// A new L7 policy.
    pub struct L7PolicyCreate;
    /// Changes to an L7 policy.
    pub struct L7PolicyUpdate: Default;
    /// A new L7 rule.
    pub struct L7RuleCreate;
    /// Changes to an L7 rule.
    pub struct L7RuleUpdate: Default;
}

impl L7PolicyCreate {
    /// A policy with this action. Each redirect needs its target set too.
    pub fn new(action: L7Action) -> Self {
        Self::empty().action(action)
    }

    /// The pool that it sends requests to, by its name within a new load balancer.
    pub fn redirect_pool_named(self, name: impl Into<String>) -> Self {
        self.field("redirect_pool", serde_json::json!({"name": name.into()}))
    }
}

impl L7RuleCreate {
    /// Compares one part of a request with `value`.
    pub fn new(rule_type: L7RuleType, compare_type: CompareType, value: impl Into<String>) -> Self {
        Self::empty().rule_type(rule_type).compare_type(compare_type).value(value)
    }
}

setters!(L7PolicyCreate, L7PolicyUpdate {
    /// Its name.
    name(text);
    /// Free text, at most 255 characters.
    description(text);
    /// Whether it is switched on.
    admin_state_up(bool);
    /// All its tags.
    tags([text]);
    /// Its place among the listener's policies, from 1.
    position(u32);
    /// What it does.
    action(L7Action);
    /// The existing pool that it sends requests to.
    redirect_pool as "redirect_pool_id"(PoolId);
    /// The URL that it redirects to.
    redirect_url(text);
    /// What it puts before a request's path, to redirect.
    redirect_prefix(text);
    /// The status of its redirects.
    redirect_http_code(u16);
});

setters!(L7PolicyCreate {
    /// One more rule. Only as part of a new load balancer.
    rule as "rules"(+ L7RuleCreate);
});

setters!(L7RuleCreate, L7RuleUpdate {
    /// Whether it is switched on.
    admin_state_up(bool);
    /// All its tags.
    tags([text]);
    /// The part of the request that it looks at.
    rule_type as "type"(L7RuleType);
    /// The name of the header, cookie or field.
    key(text);
    /// How it compares.
    compare_type(CompareType);
    /// What it compares with.
    value(text);
    /// Whether it matches when the comparison fails.
    invert(bool);
});

setters!(L7RuleUpdate {
    /// Removes its key.
    clear_key as "key"(= null);
});

filter! {
    /// Chooses L7 policies.
    pub struct L7PolicyFilter: project, tags {
        /// With this name.
        name(text);
        /// Of this listener.
        listener as "listener_id"(ListenerId);
        /// With this action.
        action(L7Action);
    }
}

filter! {
    /// Chooses L7 rules.
    pub struct L7RuleFilter: tags {
        /// Looking at this part of a request.
        rule_type as "type"(L7RuleType);
    }
}
