//! Scenarios for the audit trail, for `kubectl brs report`, and for the roles of those who use the plugin.

use service::audit::{ARCHIVES, HEAD, Page};

use crate::{plugin::json_output, prelude::*};

/// Lets `user` do what the chart's role `brupop-ROLE` allows.
pub async fn grant(s: &Sandbox, user: &str, role: &str) -> Result<()> {
    s.kubectl(&format!("create clusterrolebinding {user} --clusterrole=brupop-{role} --user={user}")).await?;
    retry_until_ok(s, "the role is in force", async || s.brs(&format!("status --as={user}")).await).await
}

/// Waits until the report has `count` rows, and returns these columns of each, the newest row first.
pub async fn report(s: &Sandbox, count: usize, columns: &[&str]) -> Result<Value> {
    let read = async || anyhow::Ok(json_output(s, "report").await?["updates"].take());
    s.poll("the report has its rows", async || Ok(items(&read().await?).len() == count)).await?;
    let pick = |row: &Value| columns.iter().map(|column| row[column].clone()).collect::<Value>();
    Ok(items(&read().await?).iter().map(pick).collect())
}

fn config_map_path(name: &str) -> String {
    format!("/api/v1/namespaces/{NAMESPACE}/configmaps/{name}")
}

#[test]
fn the_report_names_who_approved_expedited_and_rolled_back_also_when_the_node_is_gone() -> Result<()> {
    scenario(2).run(async |s| {
        s.observer().second_reboot_expected = true;
        for user in ["alice", "=bob", "carol"] {
            grant(s, user, "on-call").await?;
        }
        hold(s, "node-1").await?;
        s.request("PATCH", "/api/v1/nodes/node-2", Some(json!({"spec": {"providerID": "aws:///eu-west-1a/i-02"}})))
            .await?;
        s.apply_policy("web", "{version: {approval: Required}}").await?;
        s.publish(NEW)?;
        s.brs("approve 1.21.0 --as=alice").await?;
        report(s, 1, &[]).await?;

        // Nobody can put another name in place of their own.
        let annotations = s.view().policies["web"]["metadata"]["annotations"].clone();
        let (key, _) =
            annotations.as_object().into_iter().flatten().find(|(_, name)| *name == "alice").context("no name")?;
        let forgery = s.kubectl(&format!("annotate updatepolicy web --overwrite {key}=dave --as=carol")).await;
        assert_contains(
            format!("{:#}", forgery.err().context("a name was forged")?),
            "may name only the user who sets it",
        );

        s.publish(NEWER)?;
        s.brs("expedite 1.22.0 --policy web --as==bob").await?;
        report(s, 2, &[]).await?;
        s.brs("expedite --cancel --policy web --as==bob").await?;
        s.wait_for_version(&["node-2"], NEWER).await?;
        retry_until_ok(s, "the node can roll back", async || s.brs("rollback node-2 --as=carol").await).await?;
        report(s, 3, &[]).await?;
        s.wait_for_reason("node-2", "Halted", NEWER).await?;
        s.remove_node("node-2").await?;

        let columns =
            ["node", "providerID", "policy", "from", "to", "outcome", "approvedBy", "expeditedBy", "rolledBackBy"];
        let row = |from, to, [approver, expediter, requester]: [Option<&str>; 3]| {
            json!(["node-2", "aws:///eu-west-1a/i-02", "web", from, to, "Succeeded", approver, expediter, requester])
        };
        let expected = [
            row(NEWER, NEW, [None, None, Some("carol")]),
            row(NEW, NEWER, [None, Some("=bob"), None]),
            row(OLD, NEW, [Some("alice"), None, None]),
        ];
        assert_eq!(report(s, 3, &columns).await?, json!(expected));
        for times in items(&report(s, 3, &["offered", "finished"]).await?) {
            assert!(times[0].is_string() && times[0].as_str() <= times[1].as_str(), "{times}");
        }
        let csv = s.brs("report -o csv").await?;
        assert_contains(
            &csv,
            "node,providerID,policy,from,to,offered,finished,outcome,approvedBy,expeditedBy,rolledBackBy,work,requestedBy,reason\n",
        );
        assert_contains(&csv, "node-2,aws:///eu-west-1a/i-02,web,1.21.0,1.22.0,");
        assert_contains(&csv, ",Succeeded,,'=bob,,Update,,\n");
        assert_contains(s.brs("report --since 1ms").await?, "No update has ended in that time.");
        Ok(())
    })
}

#[test]
fn a_name_that_nothing_has_checked_is_unknown_and_a_new_leader_makes_up_for_a_lost_record() -> Result<()> {
    scenario(1).set("controller.replicas", 1).run(async |s| {
        s.kubectl("delete validatingadmissionpolicybinding brupop-attribution").await?;
        s.apply_policy("web", "{version: {approval: Required}}").await?;
        s.publish(NEW)?;
        s.brs("approve 1.21.0").await?;
        assert_eq!(report(s, 1, &["approvedBy", "expeditedBy"]).await?, json!([["(unknown)", null]]));
        s.wait_for_all_on(NEW).await?;

        s.scale(CONTROLLER_DEPLOYMENT, 0).await?;
        s.request("DELETE", &config_map_path(HEAD), None).await?;
        s.scale(CONTROLLER_DEPLOYMENT, 1).await?;
        assert_eq!(report(s, 1, &["to", "expeditedBy"]).await?, json!([[NEW, "(unknown)"]]));
        Ok(())
    })
}

#[test]
fn a_full_trail_drops_its_oldest_page_and_says_so() -> Result<()> {
    scenario(1).run(async |s| {
        // Every archive has one record, and the head is full.
        let mut page = Page::default();
        for number in 0..=ARCHIVES {
            let mut count = 0;
            while count == 0 || (number == ARCHIVES && !page.is_full()) {
                let record = json!({"node": format!("gone-{number}-{count}"), "finished": service::now()});
                page.push(&serde_json::from_value(record)?);
                count += 1;
            }
            let mut config_map = page.patch()?;
            config_map["metadata"] =
                json!({"name": if number == ARCHIVES { HEAD.into() } else { page.archive_name() }});
            s.request("POST", &format!("/api/v1/namespaces/{NAMESPACE}/configmaps"), Some(config_map)).await?;
            page = page.next();
        }
        assert_eq!(json_output(s, "report").await?["warnings"], json!([]));

        s.publish(NEW)?;
        s.wait_for_all_on(NEW).await?;
        s.poll("the update is recorded", async || Ok(s.brs("report").await?.contains("node-1"))).await?;
        let nodes = report(s, 127 + 1000 + 1, &["node"]).await?;
        assert!(!items(&nodes).contains(&json!(["gone-0-0"])) && items(&nodes).contains(&json!(["gone-128-999"])));
        assert_contains(s.brs("report").await?, "warning: the audit trail is full, and has nothing from before");

        s.request(
            "PATCH",
            &config_map_path("brupop-audit-5"),
            Some(json!({"binaryData": {"records.jsonl.gz": "AAAA"}})),
        )
        .await?;
        assert_contains(s.brs("report").await?, "the ConfigMap brupop-audit-5 is damaged");
        Ok(())
    })
}

#[test]
fn a_node_that_misses_its_deadline_is_reported_and_counted() -> Result<()> {
    scenario(1).run(async |s| {
        s.apply_policy("web", "{paused: true, version: {deadline: 3s}}").await?;
        let late_nodes = async || {
            anyhow::Ok(s.leader().await?.metrics("/metrics").await?.get(r#"brupop_late_nodes{policy="web"}"#).copied())
        };
        s.poll("no node is late", async || Ok(late_nodes().await? == Some(0.0))).await?;
        s.publish(NEW)?;
        s.poll("the node is late", async || Ok(late_nodes().await? == Some(1.0))).await?;
        let late = json_output(s, "report --late").await?["late"].take();
        assert_eq!(["node", "from", "to", "reason"].map(|column| &late[0][column]), ["node-1", OLD, NEW, "Paused"]);

        s.apply_policy("web", "{version: {deadline: 3s}}").await?;
        s.wait_for_all_on(NEW).await?;
        assert_contains(s.brs("report --late").await?, "No node is late.");
        Ok(())
    })
}

#[test]
fn a_viewer_can_read_everything_and_only_on_call_can_steer() -> Result<()> {
    scenario(1).set("controller.retryBackoff", "1h").run(async |s| {
        grant(s, "viewer", "viewer").await?;
        grant(s, "on-call", "on-call").await?;
        assert_contains(s.brs("doctor --as=on-call").await?, "ok: RBAC");
        s.change_host("node-1", |host| host.faults.download_error = Some("No space left on device".into()))?;
        s.publish(NEW)?;
        s.wait_for_reason("node-1", "BackingOff", "next try at").await?;
        report(s, 1, &[]).await?;

        for command in ["status", "why node-1", "plan", "history", "report"] {
            let printed = s.brs(&format!("{command} --as=viewer")).await?;
            assert!(printed.contains("node-1") && !printed.contains("forbidden"), "{command}: {printed}");
        }
        assert_contains(s.brs("why node-1 --as=viewer").await?, "`kubectl brs retry --node node-1`");
        s.change_host("node-1", |host| host.faults.download_error = None)?;
        let steering =
            ["pause --all", "resume --all", "pause", "resume", "hold node-1", "unhold node-1", "retry --node node-1"];
        for command in steering {
            assert!(s.brs(&format!("{command} --as=viewer")).await.is_err(), "{command}");
            let printed = s.brs(&format!("{command} --as=on-call")).await?;
            assert!(!printed.contains("forbidden") && !printed.contains("may not"), "{command}: {printed}");
        }
        s.brs("wait --version 1.21.0 --as=viewer").await?;
        Ok(())
    })
}
