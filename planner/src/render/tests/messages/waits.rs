//! The cases of the scheduler. Each [`WaitReason`] and each [`SlotLimit`] goes in, and its line comes out.

use models::{
    policy::Limit,
    shadow::{Cause, Failure},
};
use serde_json::json;

use super::examples::{self, OTHER_NODE, PDB};
use crate::{
    availability::surge::NoSurge,
    cluster::Pdb,
    fixture::{Cluster, HOUR, v},
    render::waits,
    scheduler::{DrainObstacle, SlotLimit, Wait, WaitReason},
    snapshot::Work,
};

const PLAIN_LIMIT: SlotLimit<'static> = SlotLimit {
    max_unavailable: Limit::Count(2),
    unhealthy_node: None,
    node_in_maintenance: None,
    counts_other_nodes: false,
};
const LIMITS: [SlotLimit<'static>; 6] = [
    PLAIN_LIMIT,
    SlotLimit { max_unavailable: Limit::Percent(10), ..PLAIN_LIMIT },
    SlotLimit { max_unavailable: Limit::Unlimited, ..PLAIN_LIMIT },
    SlotLimit { unhealthy_node: Some(OTHER_NODE), ..PLAIN_LIMIT },
    SlotLimit { node_in_maintenance: Some(OTHER_NODE), ..PLAIN_LIMIT },
    SlotLimit { counts_other_nodes: true, ..PLAIN_LIMIT },
];

pub(super) fn lines() -> Vec<String> {
    let cluster = &examples::cluster(json!({}));
    let pod = examples::pod(cluster);
    let pdb = cluster.state.pdbs.values().next().unwrap();
    let unready_pdb = Pdb { none_is_ready: true, ..pdb.clone() };
    let last_drain = Failure::new(Cause::Blocked, format!("pod {} cannot be evicted: denied by a webhook", pod.path()));
    let starting = examples::regression(cluster, OTHER_NODE, false);
    let crashing = examples::regression(cluster, OTHER_NODE, true);
    let closed_pdb = Pdb { never_allows: true, ..pdb.clone() };
    let obstacles = [
        DrainObstacle::TwoPdbs { pod, first: PDB, second: "shop-wide" },
        DrainObstacle::SpentPdb { pod, name: PDB, pdb },
        DrainObstacle::SpentPdb { pod, name: PDB, pdb: &closed_pdb },
        DrainObstacle::SpentPdb { pod, name: PDB, pdb: &unready_pdb },
        DrainObstacle::LastDrain(&last_drain),
    ];
    let mut lines = Vec::new();
    for obstacle in obstacles {
        lines.push(show(cluster, WaitReason::Drain(obstacle), PLAIN_LIMIT, false));
        lines.push(examples::advice(cluster, |adviser| adviser.for_obstacle(obstacle)));
    }
    lines.push(show(cluster, WaitReason::NoRoom(examples::shortage(cluster)), PLAIN_LIMIT, false));
    lines.push(examples::advice(cluster, |adviser| adviser.for_shortage()));

    let key = "topology.kubernetes.io/zone";
    let cases = [
        WaitReason::OtherDrains,
        WaitReason::Canary,
        WaitReason::CanarySoak { until: cluster.now + HOUR },
        WaitReason::RebootCanary,
        WaitReason::Analysis(&starting),
        WaitReason::Analysis(&crashing),
        WaitReason::Growth(4),
        WaitReason::FleetLimit(10),
        WaitReason::FullLedger,
        WaitReason::Topology { key, value: Some("us-east-1a") },
        WaitReason::Topology { key, value: None },
        WaitReason::Pdb(PDB),
        WaitReason::RoomAfterOthers,
        WaitReason::NodesWithRoom,
        WaitReason::Download,
    ];
    lines.extend(cases.map(|reason| show(cluster, reason, PLAIN_LIMIT, false)));
    lines.extend(LIMITS.map(|limit| show(cluster, WaitReason::PolicyLimit, limit, false)));
    lines
}

pub(super) fn far_back_lines() -> Vec<String> {
    let cluster = examples::cluster(json!({}));
    LIMITS.map(|limit| show(&cluster, WaitReason::PolicyLimit, limit, true)).into()
}

fn show(cluster: &Cluster, reason: WaitReason, limit: SlotLimit, is_far_back: bool) -> String {
    let version = v("1.21.0");
    let wait = Wait { work: Work::Update(&version), reason, download: None, is_far_back, limit, tail: None };
    examples::line(&waits::status(&wait, examples::clock(cluster)))
}

pub(super) fn no_surge_lines() -> Vec<String> {
    let cases = [
        NoSurge::NoDeployment,
        NoSurge::Recreate,
        NoSurge::ZeroMaxSurge,
        NoSurge::RollingOut,
        NoSurge::SingleNodeVolume("data"),
        NoSurge::PinnedToNode,
        NoSurge::IgnoresCordon,
    ];
    cases.map(waits::describe_no_surge).into()
}
