//! Every wait has a deadline and a reason, and a node that cannot be updated delays no other node.

use crate::{drain::refuse_evictions, prelude::*};

/// A policy under which every wait of a drain times out after two seconds.
pub const SHORT_DRAIN_TIMEOUTS: &str = "{drain: {blockedTimeout: 2s, timeout: 2s, volumeDetachTimeout: 2s}}";

/// A back-off that no scenario outlasts, so that only a change to a PDB can bring another attempt.
const LONG_BACKOFF: &str = "1h";

/// Waits until node-1's attempt has ended with this reason and `text`, and node-2 is updated all the same.
async fn only_node_2_is_updated(s: &Sandbox, reason: &str, text: &str) -> Result<()> {
    s.until(&format!("the attempt on node-1 ends with {text}"), |view| {
        view.has_reason("node-1", reason, text)
            && view.has_reason("node-1", reason, "next try")
            && !view.is_cordoned("node-1")
    })
    .await?;
    s.wait_for_version(&["node-2"], NEW).await?;
    let is_untouched =
        s.host("node-1", |host| host.reboots.is_empty() && !host.commands.contains(&Command::Activate))?;
    assert!(is_untouched, "node-1's boot partition is unchanged");
    Ok(())
}

/// Publishes [`NEW`] under a pause, and resumes when every node is due.
///
/// A blocked node goes last only among the nodes that are due, and each host finds a release at its own time.
async fn offer_to_all_at_once(s: &Sandbox) -> Result<()> {
    s.brs("pause --all").await?;
    s.publish(NEW)?;
    s.until("every node is due", |view| view.nodes.keys().all(|node| view.has_reason(node, "Paused", ""))).await?;
    s.brs("resume --all").await?;
    Ok(())
}

/// The StatefulSet `db`, whose pods can only ever run on node-1.
fn database(replicas: usize) -> Workload {
    Workload::stateful_set("db", replicas).with_pod_spec("nodeSelector", json!({"kubernetes.io/hostname": "node-1"}))
}

#[test]
fn never_stuck_a_blocked_node_goes_last_briefly_and_follows_once_the_pdb_is_gone() -> Result<()> {
    scenario(3).set("controller.retryBackoff", LONG_BACKOFF).run(async |s| {
        s.deploy(database(1).pdb(0)).await?;
        s.apply_policy("all", SHORT_DRAIN_TIMEOUTS).await?;
        offer_to_all_at_once(s).await?;
        only_node_2_is_updated(s, "Blocked", "PodDisruptionBudget db allows no eviction of pod default/db-0").await?;
        assert_eq!(s.observer().cordons[2..], ["node-1"]);
        assert_eq!(s.view().status("node-1")["crash_count"], 1);

        s.apply_policy("all", "{}").await?;
        s.kubectl("delete pdb -n default db").await?;
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn a_database_that_gives_way_only_when_it_sees_the_cordon_is_updated() -> Result<()> {
    scenario(2).run(async |s| {
        s.deploy(Workload::stateful_set("db", 1).prefer_node("node-1").pdb(0)).await?;
        offer_to_all_at_once(s).await?;
        s.until("node-1 is cordoned and the eviction is refused", |view| {
            view.is_cordoned("node-1") && view.has_reason("node-1", "Blocked", "PodDisruptionBudget db")
        })
        .await?;

        // A database operator would see the cordon, and move its pod itself.
        s.kubectl("delete pod -n default db-0").await?;
        s.wait_for_all_on(NEW).await?;
        assert_eq!(items(&s.view().status("node-1")["history"]).len(), 1);
        Ok(())
    })
}

#[test]
fn a_drain_that_blocks_later_ends_at_its_deadline_and_is_tried_again() -> Result<()> {
    scenario(2).set("controller.retryBackoff", LONG_BACKOFF).run(async |s| {
        // The first pod's replacement has nowhere to go, so the PDB never lets the second one leave.
        s.deploy(database(2).pdb(1)).await?;
        s.apply_policy("all", SHORT_DRAIN_TIMEOUTS).await?;
        s.publish(NEW)?;
        only_node_2_is_updated(s, "BackingOff", "PodDisruptionBudget db allows no eviction").await?;

        s.apply_policy("all", "{}").await?;
        s.apply(&database(2).pdb(2).manifest()).await?;
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn overlapping_pdbs_are_named_and_waited_out() -> Result<()> {
    scenario(2).set("controller.retryBackoff", "2s").run(async |s| {
        s.deploy(database(1).pdb(1)).await?;
        s.kubectl("create pdb twin -n default --selector=app=db --max-unavailable=1").await?;
        s.apply_policy("all", SHORT_DRAIN_TIMEOUTS).await?;
        s.publish(NEW)?;
        only_node_2_is_updated(s, "Blocked", "more than one PodDisruptionBudget").await?;

        s.kubectl("delete pdb -n default twin").await?;
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn an_eviction_that_admission_refuses_is_found_before_any_cordon() -> Result<()> {
    scenario(3).set("controller.retryBackoff", "2s").run(async |s| {
        s.deploy(database(1)).await?;
        refuse_evictions(s, "object.metadata.name != 'db-0'").await?;
        s.apply_policy("all", SHORT_DRAIN_TIMEOUTS).await?;
        offer_to_all_at_once(s).await?;
        only_node_2_is_updated(s, "Blocked", "the database says no").await?;
        assert_eq!(s.observer().cordons.iter().position(|node| node == "node-1"), Some(2));

        s.kubectl("delete validatingadmissionpolicybinding no").await?;
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn without_the_right_to_evict_nothing_reboots_and_the_reason_is_shown() -> Result<()> {
    scenario(1).run(async |s| {
        s.deploy(database(1)).await?;
        let path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/brupop-apiserver";
        let mut role = s.request("GET", path, None).await?;
        let rules = role["rules"].as_array_mut().context("no rules")?;
        rules.retain(|rule| rule["resources"][0] != "pods/eviction");
        s.request("PUT", path, Some(role)).await?;

        s.apply_policy("all", SHORT_DRAIN_TIMEOUTS).await?;
        s.publish(NEW)?;
        s.until("node-1 says why", |view| {
            view.has_reason("node-1", "Blocked", "cannot create resource \"pods/eviction\"")
                && view.status("node-1")["crash_count"] == 1
        })
        .await?;
        assert_eq!(s.reboots(), [0]);
        Ok(())
    })
}

#[test]
fn a_pod_that_never_stops_ends_the_drain_at_its_deadline() -> Result<()> {
    scenario(2).set("controller.retryBackoff", "2s").run(async |s| {
        s.deploy(anchor("node-1").with_pod_spec("terminationGracePeriodSeconds", json!(1))).await?;
        s.apply_policy("all", SHORT_DRAIN_TIMEOUTS).await?;
        s.publish(NEW)?;
        only_node_2_is_updated(s, "BackingOff", "pod default/anchor was evicted, but has not stopped").await?;

        release_anchor(s).await?;
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn a_pod_gets_a_grace_period_that_is_longer_than_the_drain_timeout() -> Result<()> {
    scenario(1).run(async |s| {
        s.deploy(Workload::pod("slow").annotated("sandbox/stop-ms", "9000")).await?;
        s.apply_policy("all", SHORT_DRAIN_TIMEOUTS).await?;
        s.publish(NEW)?;
        s.wait_for_all_on(NEW).await?;
        assert_eq!(s.observer().cordons.len(), 1);
        Ok(())
    })
}

/// Creates the VolumeAttachment `a` of the volume `pv-7` to node-1. Nothing in the sandbox ever detaches it.
async fn attach_volume(s: &Sandbox) -> Result<()> {
    let spec = json!({"attacher": "ebs", "nodeName": "node-1", "source": {"persistentVolumeName": "pv-7"}});
    let attachment = json!({"metadata": {"name": "a"}, "spec": spec});
    s.request("POST", "/apis/storage.k8s.io/v1/volumeattachments", Some(attachment)).await?;
    Ok(())
}

#[test]
fn a_volume_that_has_outlived_its_pod_is_named_before_any_cordon() -> Result<()> {
    scenario(2).set("controller.retryBackoff", "2s").run(async |s| {
        attach_volume(s).await?;
        s.apply_policy("all", SHORT_DRAIN_TIMEOUTS).await?;
        s.publish(NEW)?;
        only_node_2_is_updated(s, "Blocked", "volume pv-7 stays attached although no pod on the node uses it").await?;
        assert_eq!(s.observer().cordons, ["node-2"]);

        s.kubectl("delete volumeattachment a").await?;
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn never_stuck_a_download_that_fails_or_stalls_holds_up_nobody_and_shows_the_hosts_words() -> Result<()> {
    scenario(3).set("controller.retryBackoff", "2s").run(async |s| {
        s.change_host("node-1", |host| {
            host.faults.download_error = Some("Failed to write:\n\x1b[31mNo space left on device".into())
        })?;
        s.change_host("node-3", |host| host.faults.download_stalls = true)?;
        s.publish(NEW)?;
        // The host's error reaches the status without its control characters.
        let message = "the host's prepare failed: Failed to write: [31mNo space left on device";
        only_node_2_is_updated(s, "BackingOff", message).await?;
        s.wait_for_reason("node-3", "Downloading", NEW).await?;
        assert_eq!(s.observer().cordons, ["node-2"]);

        for node in ["node-1", "node-3"] {
            s.change_host(node, |host| host.faults = Default::default())?;
        }
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn a_host_that_will_not_activate_or_reboot_fails_its_attempt_with_nothing_activated() -> Result<()> {
    scenario(3).run(async |s| {
        s.change_host("node-1", |host| host.faults.refuses_reboot = true)?;
        s.change_host("node-2", |host| host.faults.activation_fails = true)?;
        s.publish(NEW)?;
        s.wait_for_reason("node-1", "BackingOff", "operation inhibited").await?;
        s.wait_for_reason("node-2", "BackingOff", "has not been marked valid").await?;
        s.wait_for_version(&["node-3"], NEW).await
    })
}

#[test]
fn a_node_that_is_deleted_or_replaced_frees_its_slot_at_once() -> Result<()> {
    scenario(3).set("controller.leaseDuration", "2s").run(async |s| {
        s.deploy(anchor("node-1")).await?;
        s.change_host("node-2", |host| host.faults.boot_stalls = true)?;
        hold(s, "node-2 node-3").await?;
        s.publish(NEW)?;
        wait_until_anchor_is_evicted(s).await?;

        s.kubectl("annotate node node-2 brupop.bottlerocket.aws/hold-").await?;
        s.remove_node("node-1").await?;

        // node-2 gets the slot of the deleted node-1, never boots, and is replaced by a node of the same name.
        s.until("node-2 goes down", |_| s.reboots() == [1, 0]).await?;
        s.remove_node("node-2").await?;
        s.add_node("node-2").await?;
        s.wait_for_version(&["node-2"], NEW).await
    })
}
