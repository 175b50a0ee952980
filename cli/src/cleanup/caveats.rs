//! What taking the marks off a Node would not undo.

use models::{
    marks::Mark,
    shadow::{BottlerocketShadow, State},
};

/// What only the node's agent could put right.
pub(super) fn caveats(node: &planner::cluster::Node, shadow: Option<&BottlerocketShadow>) -> Vec<String> {
    let record = match &node.marks {
        Ok(marks) => &marks.record,
        Err(bad) => return vec![bad.to_string()],
    };
    let may_reboot = match shadow {
        Some(shadow) => shadow.may_reboot(&node.boot_id) || may_have_brupops_image(shadow),
        None => record.drain.is_some() && record.returned_at.is_none(),
    };
    let activated = may_reboot.then(|| {
        "its host may be about to reboot; wait for that, or there, run `apiclient raw -m POST -u /actions/deactivate-update`".into()
    });
    let pinned = record.host_settings.as_ref().map(|saved| {
        format!(
            "its host may still have our settings; there, run `apiclient set updates.version-lock={} updates.ignore-waves={}`",
            saved.theirs.version_lock, saved.theirs.ignore_waves
        )
    });
    let unadopted = shadow.is_some_and(|shadow| shadow.spec.may_have_brupops_cordon());
    let cordoned = (unadopted && node.marks.as_ref().is_ok_and(|marks| marks.has_foreign(Mark::Cordon)))
        .then(|| "its cordon may be Brupop's; if so, run `kubectl uncordon`".into());
    [activated, pinned, cordoned].into_iter().flatten().collect()
}

/// Brupop activates an image before it drains, and records no commit.
fn may_have_brupops_image(BottlerocketShadow { spec, status, .. }: &BottlerocketShadow) -> bool {
    let begun_by_brupop = match &spec.admission {
        Some(admission) => admission.inherited && !admission.ended,
        None => spec.state != State::Idle,
    };
    begun_by_brupop && spec.version.as_ref() != status.as_ref().map(|status| &status.current_version)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;
    use models::names;
    use serde_json::{Value, json};

    use super::*;

    fn advice(record: Value, spec: Option<Value>) -> String {
        let metadata = json!({"annotations": {names::MARKS_ANNOTATION: record.to_string()}});
        let node: Node =
            serde_json::from_value(json!({"metadata": metadata, "spec": {"unschedulable": true}})).unwrap();
        let status =
            json!({"current_version": "1.20.0", "target_version": "1.21.0", "current_state": "Idle", "crash_count": 0});
        let shadow =
            spec.map(|spec| serde_json::from_value(json!({"metadata": {}, "spec": spec, "status": status})).unwrap());
        caveats(&(&node).into(), shadow.as_ref()).join("; ")
    }

    #[test]
    fn a_drained_node_with_no_shadow_may_be_about_to_reboot() {
        assert!(advice(json!({"drain": {"attempt": "1"}}), None).contains("about to reboot"));
        assert_eq!(advice(json!({"drain": {"attempt": "1"}, "returned_at": "2026-06-01T12:00:00Z"}), None), "");
        assert_eq!(advice(json!({}), None), "");
    }

    #[test]
    fn an_update_that_brupop_began_is_not_taken_for_clean() {
        let of = |state, version| advice(json!({}), Some(json!({"state": state, "version": version})));
        assert!(of("StagedAndPerformedUpdate", "1.21.0").contains("deactivate-update"));
        assert_eq!(of("MonitoringUpdate", "1.20.0"), "its cordon may be Brupop's; if so, run `kubectl uncordon`");
        assert_eq!(of("Idle", "1.21.0"), "");
    }

    #[test]
    fn the_owner_of_a_pinned_host_is_told_its_own_settings() {
        let settings = |lock| json!({"version_lock": lock, "ignore_waves": false});
        let saved = json!({"at": "2026-06-01T12:00:00Z", "theirs": settings("latest"), "ours": settings("v1.21.0")});
        assert!(advice(json!({"host_settings": saved}), None).contains("updates.version-lock=latest"));
    }
}
