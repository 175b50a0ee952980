//! Follows `docs/first-rollout.md` on three nodes, with the chart values and the policy that the page shows.

use crate::prelude::*;

const PAGE: &str = include_str!("../../../docs/first-rollout.md");

/// The page's YAML block that has this line.
fn yaml_block(line: &str) -> Result<&'static str> {
    let mut blocks = PAGE.split("```").filter_map(|block| block.strip_prefix("yaml\n"));
    blocks.find(|block| block.contains(line)).with_context(|| format!("the page has no YAML with {line:?}"))
}

/// Asserts that a command printed a line which the page shows.
#[track_caller]
fn assert_prints_as_shown(output: &str, line: &str) {
    assert_contains(PAGE, line);
    assert_contains(output, line);
}

async fn wait_for_all_to_say(s: &Sandbox, reason: &str, text: &str) -> Result<()> {
    let all_say_it = |view: &View| view.nodes.keys().all(|node| view.has_reason(node, reason, text));
    s.until(&format!("all nodes say {reason}: {text}"), all_say_it).await
}

/// The nodes of each batch that `plan` foresees once every pause has ended.
async fn preview(s: &Sandbox) -> Result<Vec<Vec<Value>>> {
    let plan: Value = serde_json::from_str(&s.brs("plan --ignore-pause -o json").await?)?;
    let node_names = |batch: &Value| items(&batch["nodes"]).iter().map(|entry| entry["node"]["name"].clone()).collect();
    Ok(items(&plan["waves"]).iter().map(node_names).collect())
}

#[test]
fn the_first_rollout_reboots_nothing_then_one_node_and_then_the_pool() -> Result<()> {
    let values: Value = serde_saphyr::from_str(yaml_block("createNamespace: true")?)?;
    let mut setup = scenario(3).uninstalled();
    for key in ["fleet", "defaultPolicy", "placement"] {
        setup = setup.set(key, values[key].clone());
    }
    let paused_policy = yaml_block("kind: UpdatePolicy")?.replace("soak: 30m", "soak: 1s");
    let running_policy = paused_policy.replace("paused: true", "paused: false");

    setup.run(async |s| {
        s.observer().limit = 2;
        s.kubectl(&format!("label nodes --all pool=web {MANAGED_LABEL}-")).await?;
        s.publish(NEW)?;

        // 1. Install paused.
        s.helm("install", CRD_CHART).await?;
        s.helm("install --wait", OPERATOR_CHART).await?;
        let status = s.brs("status").await?;
        assert_prints_as_shown(&status, "The whole fleet is paused. fleet.paused is set");
        assert_prints_as_shown(&status, "0 nodes have no policy");

        // 2. Label the pool.
        s.kubectl(&format!("label nodes -l pool=web {MANAGED_LABEL}=2.0.0")).await?;
        s.wait_for_operator().await?;
        let why = s.brs("why node-1").await?;
        assert_prints_as_shown(&why, "no UpdatePolicy selects the node");
        assert_prints_as_shown(&why, "Host's choice: 1.21.0");
        retry_until_ok(s, "the doctor finds nothing", async || s.brs("doctor").await).await?;

        // 3. Write a paused policy.
        let applied = s.apply(&paused_policy).await?;
        assert!(!applied.contains("Warning"), "{applied}");
        wait_for_all_to_say(s, "Paused", "the whole fleet is paused: fleet.paused is set").await?;

        // 4. Preview.
        assert_prints_as_shown(&s.brs("plan").await?, "No node would be updated.");
        s.upgrade("fleet", json!({"paused": false})).await?;
        wait_for_all_to_say(s, "Paused", "policy web is paused").await?;
        assert_eq!(preview(s).await?, [vec!["node-1"], vec!["node-2", "node-3"]]);

        // 5. Update one node.
        s.kubectl("annotate nodes -l pool=web brupop.bottlerocket.aws/hold=first").await?;
        s.brs("unhold node-1").await?;
        assert_eq!(preview(s).await?, [["node-1"]]);
        assert_eq!(s.reboots(), [0, 0, 0]);
        s.apply(&running_policy).await?;
        s.wait_for_version(&["node-1"], NEW).await?;
        s.until("the policy shows the holds", |view| view.policy_status("web")["reason"] == "Held").await?;
        assert_contains(s.brs("history node-1").await?, "Succeeded");
        assert_eq!(s.reboots(), [1, 0, 0]);

        // 6. Update the pool.
        s.kubectl("annotate nodes -l pool=web brupop.bottlerocket.aws/hold-").await?;
        assert_contains(s.brs("wait --version 1.21.0 --policy web --timeout 5m").await?, "3 of 3 nodes run 1.21.0");
        assert_eq!(s.reboots(), [1, 1, 1]);
        Ok(())
    })
}
