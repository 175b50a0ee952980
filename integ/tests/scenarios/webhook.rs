//! The admission webhook for policies: what it refuses, what it warns of, and what it writes to the audit log.

use crate::prelude::*;

/// Waits until the webhook refuses an invalid policy. Kubernetes accepts any policy until it trusts the webhook.
pub async fn webhook_is_in_force(s: &Sandbox) -> Result<()> {
    let invalid = json!({
        "apiVersion": "brupop.bottlerocket.aws/v1",
        "kind": "UpdatePolicy",
        "metadata": {"name": "x"},
        "spec": {"version": {"allow": "?"}},
    });
    let path = "/apis/brupop.bottlerocket.aws/v1/updatepolicies?dryRun=All";
    s.poll("the webhook refuses", async || Ok(s.request("POST", path, Some(invalid.clone())).await.is_err())).await
}

#[test]
fn a_mistake_is_refused_and_a_likely_one_is_warned_of() -> Result<()> {
    scenario(2).run(async |s| {
        webhook_is_in_force(s).await?;
        let refusal =
            s.apply_policy("a", "{version: {minAge: a week}}").await.err().context("the policy was accepted")?;
        assert_contains(
            refusal,
            r#"spec.version.minAge: "a week" is not a duration with a unit; for example: 90s, 1h30m or 7d"#,
        );

        let refusal = s.apply_policy("a", "{version: {after: [' b']}}").await.err().context("the name was accepted")?;
        assert_contains(refusal, r#"spec.version.after[0]: " b" is not the name of a Kubernetes object"#);

        // The spellings that people commonly type are accepted with no warning.
        let loosely_typed = "{version: {allow: v1.20.0, minAge: 0}, rollout: {maxUnavailable: '3'}, \
            schedule: {windows: [{days: [sat, Saturday, Mon-Fri, Tues, Thurs], start: '2:00', duration: 1h30m}]}}";
        assert!(!s.apply_policy("a", loosely_typed).await?.contains("Warning"));

        let likely_mistakes = [
            ("{nodeSelector: {matchLabels: {pool: none}}}", "matches no node"),
            ("{version: {after: [b]}}", "wait for ever"),
            ("{version: {after: [stagin]}}", "there is no such policy"),
            ("{version: {minAge: 1M}}", "M means minutes"),
            ("{schedule: {windows: []}}", "means at any time"),
            ("{schedule: {windows: [{days: [], start: '2:00', duration: 1h}]}}", "means every day"),
            ("{hooks: {beforeDrain: [missing]}}", "hook missing is not a suspended CronJob"),
            ("{hooks: {afterCancel: [absent]}}", "hook absent is not a suspended CronJob"),
            ("{version: {approved: [1.22.0]}}", "unless version.approval is Required"),
            ("{rollout: {topologyKey: zon}}", "no node of this policy has the label zon"),
            ("{priority: 1}", "overlaps with policy a on 2 nodes; b wins"),
            ("{schedule: {windows: [{cron: '0 0 30 2 *'}]}}", "never opens"),
            (
                "{rollout: {maxUnavailable: unlimited}, drain: {loadBalancerWait: 3m}}",
                "leaves its load balancers at once",
            ),
        ];
        for (spec, warning) in likely_mistakes {
            assert_contains(s.apply_policy("b", spec).await?, warning);
        }
        Ok(())
    })
}

/// The webhook's audit annotations on the administrator's requests for a policy, each as `DECISION CHANGED LIMIT`.
fn audit_notes(s: &Sandbox, policy: &str) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    for event in s.audit()? {
        if event["user"]["username"] != "admin" || event["objectRef"]["name"] != policy {
            continue;
        }
        let annotation = |key: &str| event["annotations"][format!("policies.brupop.bottlerocket.aws/{key}")].as_str();
        if let Some(decision) = annotation("decision")
            && let Some(changed) = annotation("changed")
        {
            let limit = annotation("limit").unwrap_or_default();
            notes.push(format!("{decision} {changed} {limit}"));
        }
    }
    Ok(notes)
}

#[test]
fn the_audit_log_tells_who_changed_what() -> Result<()> {
    scenario(1).run(async |s| {
        webhook_is_in_force(s).await?;
        s.apply_policy("a", "{}").await?;
        s.kubectl("annotate updatepolicy a brupop.bottlerocket.aws/paused=why").await?;
        s.kubectl("annotate updatepolicy a brupop.bottlerocket.aws/paused-").await?;
        s.apply_policy("a", "{version: {allow: '~1.21'}, rollout: {maxUnavailable: 3}}").await?;
        assert!(s.apply_policy("a", "{version: {allow: '~1.21'}, rollout: {maxUnavailable: many}}").await.is_err());
        s.kubectl("delete updatepolicy a").await?;

        let expected = [
            "allowed created ",
            "allowed paused ",
            "allowed resumed ",
            "allowed version,limit default -> 3",
            "refused limit 3 -> \"many\"",
            "allowed deleted ",
        ];
        assert_eq!(audit_notes(s, "a")?, expected);
        Ok(())
    })
}

#[test]
fn with_the_webhook_down_a_pause_gets_through_and_an_invalid_policy_freezes_its_own_nodes() -> Result<()> {
    scenario(2).run(async |s| {
        s.scale("brupop-apiserver", 0).await?;
        s.kubectl("annotate updatepolicy default brupop.bottlerocket.aws/paused=").await?;
        let invalid = "{nodeSelector: {matchLabels: {kubernetes.io/hostname: node-1}}, schedule: {timeZone: Paris}}";
        s.apply_policy("typo", invalid).await?;

        s.scale("brupop-apiserver", 2).await?;
        s.publish(NEW)?;
        s.wait_for_reason("node-2", "Paused", "policy default").await?;

        s.kubectl("annotate updatepolicy default brupop.bottlerocket.aws/paused-").await?;
        s.wait_for_version(&["node-2"], NEW).await?;
        s.wait_for_reason("node-1", "InvalidPolicy", r#"spec.schedule.timeZone: "Paris" is not an IANA time zone"#)
            .await?;

        // The webhook lets an invalid policy be paused.
        s.kubectl("patch updatepolicy typo --type=merge -p {\"spec\":{\"paused\":true}}").await?;
        assert_eq!(s.reboots(), [0, 1]);
        Ok(())
    })
}
