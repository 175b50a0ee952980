//! The gauge of Linux nodes, under kured's name. The cached cluster goes in, and a series for each node comes out.

use models::linux::RebootNeed;
use planner::ClusterState;

/// The series of `kured_reboot_required`. A node whose need is not known has none.
pub(super) fn reboot_required(cluster: &ClusterState) -> Vec<(Vec<String>, u64)> {
    if !cluster.fleet.linux_enabled {
        return Vec::new();
    }
    let mut series = Vec::new();
    for (name, node, shadow) in cluster.nodes_with_shadows().filter(|(_, node, _)| node.is_linux && node.managed) {
        let report = shadow.and_then(|shadow| shadow.linux.as_ref()).filter(|report| report.boot_id == node.boot_id);
        match report.map(|report| report.need()) {
            Some(RebootNeed::Due(_) | RebootNeed::StillDue(_)) => series.push((vec![name.clone()], 1)),
            Some(RebootNeed::NotDue) => series.push((vec![name.clone()], 0)),
            Some(RebootNeed::Unchecked | RebootNeed::CheckFailed(_)) | None => {}
        }
    }
    series
}
