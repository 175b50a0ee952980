//! What removing the marks from a Node would not revert. A Node and its shadow go in, and out comes advice on what only
//! the node's agent, or a person on its host, could put right.

use models::{
    marks::{Mark, Record},
    shadow::{BottlerocketShadow, State},
};
use planner::cluster::Node;

pub(super) fn caveats(node: &Node, shadow: Option<&BottlerocketShadow>) -> Vec<String> {
    let marks = match &node.marks {
        Ok(marks) => marks,
        Err(bad) => return vec![bad.to_string()],
    };
    let mut caveats = Vec::new();
    if may_reboot(node, &marks.record, shadow) {
        caveats.push(String::from(
            "its host may be about to reboot; wait for that, or there, \
             run `apiclient raw -m POST -u /actions/deactivate-update`",
        ));
    }
    if let Some(saved) = &marks.record.host_settings {
        let original = &saved.theirs;
        caveats.push(format!(
            "its host may still have our settings; there, \
             run `apiclient set updates.version-lock={} updates.ignore-waves={}`",
            original.version_lock, original.ignore_waves
        ));
    }
    // Brupop 1.4 kept no record of its cordons, so one that the controller has not adopted looks like a user's.
    let may_be_unadopted = shadow.is_some_and(|shadow| shadow.spec.may_have_brupops_cordon());
    if may_be_unadopted && marks.has_foreign(Mark::Cordon) {
        caveats.push(String::from("its cordon may be Brupop's; if so, run `kubectl uncordon`"));
    }
    caveats
}

fn may_reboot(node: &Node, record: &Record, shadow: Option<&BottlerocketShadow>) -> bool {
    match shadow {
        Some(shadow) => shadow.may_reboot(&node.boot_id) || may_have_image_from_brupop_1_4(shadow),
        // Without a shadow the commit is unknown, so any drain that has not ended may lead to a reboot.
        None => record.drain.is_some() && record.returned_at.is_none(),
    }
}

/// Whether Brupop 1.4 may have activated an image. It does so before it drains, and records no commit.
fn may_have_image_from_brupop_1_4(shadow: &BottlerocketShadow) -> bool {
    let is_begun_by_brupop_1_4 = match &shadow.spec.admission {
        Some(admission) => admission.inherited && !admission.ended,
        None => shadow.spec.state != State::Idle,
    };
    let running_version = shadow.status.as_ref().map(|status| &status.current_version);
    is_begun_by_brupop_1_4 && shadow.spec.version.as_ref() != running_version
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1 as core_v1;
    use models::names;
    use serde_json::{Value, json};

    use super::*;

    /// A cordoned Node with this record of its marks.
    fn node(record: Value) -> Node {
        let node = json!({
            "metadata": {"annotations": {names::MARKS_ANNOTATION: record.to_string()}},
            "spec": {"unschedulable": true},
        });
        let node: core_v1::Node = serde_json::from_value(node).unwrap();
        Node::from(&node)
    }

    fn advice_without_shadow(record: Value) -> String {
        caveats(&node(record), None).join("; ")
    }

    /// The advice for a node that runs 1.20.0, and whose shadow has a spec that Brupop 1.4 wrote.
    fn advice_for_spec(state: &str, version: &str) -> String {
        let shadow = json!({
            "metadata": {},
            "spec": {"state": state, "version": version},
            "status": {
                "current_version": "1.20.0",
                "target_version": "1.21.0",
                "current_state": "Idle",
                "crash_count": 0,
            },
        });
        let shadow: BottlerocketShadow = serde_json::from_value(shadow).unwrap();
        caveats(&node(json!({})), Some(&shadow)).join("; ")
    }

    #[test]
    fn a_drained_node_with_no_shadow_may_be_about_to_reboot() {
        let drained = json!({"drain": {"attempt": "1"}});
        let returned = json!({"drain": {"attempt": "1"}, "returned_at": "2026-06-01T12:00:00Z"});
        assert!(advice_without_shadow(drained).contains("about to reboot"));
        assert_eq!(advice_without_shadow(returned), "");
        assert_eq!(advice_without_shadow(json!({})), "");
    }

    #[test]
    fn an_update_that_brupop_1_4_began_is_not_taken_for_clean() {
        assert!(advice_for_spec("StagedAndPerformedUpdate", "1.21.0").contains("deactivate-update"));
        assert_eq!(
            advice_for_spec("MonitoringUpdate", "1.20.0"),
            "its cordon may be Brupop's; if so, run `kubectl uncordon`"
        );
        assert_eq!(advice_for_spec("Idle", "1.21.0"), "");
    }

    #[test]
    fn the_owner_of_a_pinned_host_is_told_its_own_settings() {
        let saved = json!({
            "at": "2026-06-01T12:00:00Z",
            "theirs": {"version_lock": "latest", "ignore_waves": false},
            "ours": {"version_lock": "v1.21.0", "ignore_waves": false},
        });
        assert!(advice_without_shadow(json!({"host_settings": saved})).contains("updates.version-lock=latest"));
    }
}
