//! The render stage by itself: decisions go in, and words and stored shapes come out.

use models::{
    clock::Clock,
    pause::Pause,
    schedule::Tz,
    shadow::Reason,
    time::{Span, Time},
};
use serde_json::json;

use crate::{
    eligibility::Blocker,
    fixture::Cluster,
    plan::Write,
    render::{blockers, conditions, status::NodeStatus},
    snapshot::{self, HeldBack, HeldBackBy, NodeConditions, Standstill, TriggerState},
};

fn status_of(blocker: &Blocker) -> NodeStatus<'static> {
    blockers::status(blocker, Clock::new(Tz::UTC, Time::UNIX_EPOCH))
}

#[test]
fn a_pause_gives_its_reason_only_if_it_has_one() {
    let message = |why| status_of(&Blocker::PolicyPaused { policy: "web", pause: &Pause::parse(why) }).message;
    assert_eq!(message(""), "policy web is paused");
    assert_eq!(message("sale"), "policy web is paused: sale");
}

#[test]
fn the_blockers_that_count_as_a_pause_are_those_that_show_as_one() {
    let pause = &Pause::default();
    let blockers = [
        Blocker::Decommissioned,
        Blocker::FleetPaused(pause),
        Blocker::FleetPausedByChart,
        Blocker::PolicyPaused { policy: "web", pause },
        Blocker::PolicyPausedBySpec("web"),
        Blocker::PolicyLimitIsZero("web"),
        Blocker::FleetLimitIsZero,
        Blocker::Standstill(Standstill::OldController),
        Blocker::Standstill(Standstill::BadValues("")),
        Blocker::Held(pause),
        Blocker::OutsideWindow { opens: None },
    ];
    for blocker in blockers {
        assert_eq!(blocker.is_pause(), status_of(&blocker).reason == Reason::Paused, "{blocker:?}");
    }
}

#[test]
fn the_snapshot_reads_back_the_times_that_are_stored_as_conditions() {
    let mut cluster = Cluster::new(1, json!({}));
    let at = |seconds: u64| Time::UNIX_EPOCH + Span::seconds(seconds) + Span::millis(500);
    let times = NodeConditions {
        update_offered: Some(at(7)),
        trigger: TriggerState {
            eligible_since: Some(at(1)),
            held_back: Some(HeldBack { since: at(2), by: HeldBackBy::Gate }),
        },
        policy_lost: Some(at(3)),
        has_users_default: false,
        rollback_window: Some(at(4)),
    };
    cluster.status("a").conditions = conditions::encode(&times, cluster.now);

    let read = snapshot::take(&cluster.state, cluster.now).nodes[0].conditions;
    assert_ne!(read, times, "a condition keeps no fraction of a second");
    assert!(conditions::is_stored(&times, &read));
    assert!(!conditions::is_stored(&NodeConditions { policy_lost: Some(at(4)), ..times }, &read));
}

#[test]
fn a_shadow_gets_a_new_spec_or_a_new_status_and_never_both() {
    let cluster = Cluster::new(3, json!({}));
    let mut specs = Vec::new();
    let mut statuses = Vec::new();
    for write in cluster.plan().writes {
        match write {
            Write::Spec(node, _) => specs.push(node),
            Write::Status(node, _) => statuses.push(node),
            _ => {}
        }
    }
    assert_eq!(specs, ["a", "b"]);
    assert_eq!(statuses, ["c"]);
}
