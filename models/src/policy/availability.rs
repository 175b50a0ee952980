//! The section `availability` of a policy. Its JSON goes in as an [`AvailabilitySpec`], and validation makes
//! [`AvailabilityRules`] of it.
//!
//! The doc comments of the spec's fields follow the rules in `spec.rs`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{limit::IntOrString, spec::duration};
use crate::{selector::Selector, time::Span};

/// How to keep workloads up while their pods move.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AvailabilitySpec {
    /// What to do about a node whose pods would not fit on the other nodes. With `Prefer` it goes last, and with `Require`
    /// it waits. With `Provision`, placeholder pods make an autoscaler add room before each drain. Default: Prefer.
    #[schemars(with = "Option<String>", extend("enum" = ["Prefer", "Require", "Provision"]))]
    pub capacity: Option<Capacity>,
    /// Selects Deployments, by their own labels and those of their pods. Before the last Ready pod of such a Deployment is
    /// evicted, a replacement is Ready on another node. `{}` selects all. This needs the chart's `surge.enabled`.
    /// Default: none.
    pub surge: Option<LabelSelector>,
    /// How long an admitted node may wait for room and for replacements. It then returns to service, and is tried again
    /// later. Default: 15m.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<IntOrString>")]
    pub timeout: Option<String>,
    /// How long a node keeps its slot after it is put back into load balancers, such as `5m` for an AWS NLB. Default: 0s.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<IntOrString>")]
    pub load_balancer_rejoin: Option<String>,
}

/// What to do about a node whose pods would not fit on the other nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Capacity {
    /// The node goes after those whose pods fit.
    #[default]
    Prefer,
    /// The node waits.
    Require,
    /// Placeholder pods make an autoscaler add room first.
    Provision,
}

/// A validated [`AvailabilitySpec`], with the defaults filled in.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the spec documents each field, and a second text would drift")]
pub struct AvailabilityRules {
    pub capacity: Capacity,
    pub surge: Option<Selector>,
    pub timeout: Span,
    pub load_balancer_rejoin: Span,
}

impl AvailabilityRules {
    /// The rules of a policy that has no such section.
    pub const DEFAULT: Self =
        Self { capacity: Capacity::Prefer, surge: None, timeout: Span::minutes(15), load_balancer_rejoin: Span::ZERO };
}

impl Default for AvailabilityRules {
    fn default() -> Self {
        Self::DEFAULT
    }
}
