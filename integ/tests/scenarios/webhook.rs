//! The admission webhook for policies.

use crate::prelude::*;

/// Until its authority is published, Kubernetes lets every policy through.
pub async fn webhook_is_in_force(s: &Sandbox) -> Result<()> {
    let bad = json!({"apiVersion": "brupop.bottlerocket.aws/v1", "kind": "UpdatePolicy", "metadata": {"name": "x"}, "spec": {"version": {"allow": "?"}}});
    let path = "/apis/brupop.bottlerocket.aws/v1/updatepolicies?dryRun=All";
    s.poll("the webhook refuses", async || Ok(s.request("POST", path, Some(bad.clone())).await.is_err())).await
}

#[test]
fn a_mistake_is_refused_and_a_doubt_is_warned_of() -> Result<()> {
    scenario(2).run(async |s| {
        webhook_is_in_force(s).await?;
        let refusal = s.policy("a", "{version: {minAge: a week}}").await.err().context("it was let through")?;
        has(refusal, r#"spec.version.minAge: "a week" is not a duration with a unit; for example: 90s, 1h30m or 7d"#);

        let typed = "{version: {allow: v1.20.0, minAge: 0}, rollout: {maxUnavailable: '3'}, schedule: {windows: [{days: [sat, Saturday, Mon-Fri, Tues, Thurs], start: '2:00', duration: 1h30m}]}}";
        assert!(!s.policy("a", typed).await?.contains("Warning"));
        for (spec, warning) in [
            ("{nodeSelector: {matchLabels: {pool: none}}}", "matches no node"),
            ("{version: {after: [b]}}", "wait for ever"),
            ("{version: {after: [stagin]}}", "there is no such policy"),
            ("{version: {minAge: 1M}}", "M means minutes"),
            ("{schedule: {windows: []}}", "means at any time"),
            ("{schedule: {windows: [{days: [], start: '2:00', duration: 1h}]}}", "means every day"),
            ("{hooks: {beforeDrain: [missing]}}", "nodes will wait"),
            ("{rollout: {topologyKey: zon}}", "no node of this policy has the label zon"),
            ("{priority: 1}", "overlaps with policy a on 2 nodes; b wins"),
            ("{schedule: {windows: [{cron: '0 0 30 2 *'}]}}", "never opens"),
            ("{rollout: {maxUnavailable: unlimited}, drain: {loadBalancerWait: 3m}}", "leaves its load balancers at once"),
        ] {
            has(s.policy("b", spec).await?, warning);
        }
        Ok(())
    })
}

#[test]
fn the_audit_log_tells_who_changed_what() -> Result<()> {
    scenario(1).run(async |s| {
        webhook_is_in_force(s).await?;
        s.policy("a", "{}").await?;
        s.kubectl("annotate updatepolicy a brupop.bottlerocket.aws/paused=why").await?;
        s.kubectl("annotate updatepolicy a brupop.bottlerocket.aws/paused-").await?;
        s.policy("a", "{version: {allow: '~1.21'}, rollout: {maxUnavailable: 3}}").await?;
        assert!(s.policy("a", "{version: {allow: '~1.21'}, rollout: {maxUnavailable: many}}").await.is_err());
        s.kubectl("delete updatepolicy a").await?;

        let audit = s.audit()?;
        let ours =
            audit.iter().filter(|event| event["user"]["username"] == "admin" && event["objectRef"]["name"] == "a");
        let note = |event: &Value, key: &str| {
            event["annotations"][format!("policies.brupop.bottlerocket.aws/{key}")].as_str().map(str::to_owned)
        };
        let notes = ours.filter_map(|event| {
            Some(format!(
                "{} {} {}",
                note(event, "decision")?,
                note(event, "changed")?,
                note(event, "limit").unwrap_or_default()
            ))
        });
        assert_eq!(
            notes.collect::<Vec<_>>(),
            [
                "allowed created ",
                "allowed paused ",
                "allowed resumed ",
                "allowed version,limit default -> 3",
                "refused limit 3 -> \"many\"",
                "allowed deleted "
            ]
        );
        Ok(())
    })
}

#[test]
fn with_the_webhook_down_a_pause_gets_through_and_an_invalid_policy_freezes_its_own_nodes() -> Result<()> {
    scenario(2).run(async |s| {
        s.scale("brupop-apiserver", 0).await?;
        s.kubectl("annotate updatepolicy default brupop.bottlerocket.aws/paused=").await?;
        s.policy(
            "typo",
            "{nodeSelector: {matchLabels: {kubernetes.io/hostname: node-1}}, schedule: {timeZone: Paris}}",
        )
        .await?;
        s.scale("brupop-apiserver", 2).await?;
        s.publish(NEW)?;
        s.says("node-2", "Paused", "policy default").await?;
        s.kubectl("annotate updatepolicy default brupop.bottlerocket.aws/paused-").await?;
        s.run(&["node-2"], NEW).await?;
        s.says("node-1", "InvalidPolicy", r#"spec.schedule.timeZone: "Paris" is not an IANA time zone"#).await?;
        s.kubectl("patch updatepolicy typo --type=merge -p {\"spec\":{\"paused\":true}}").await?;
        assert_eq!(s.reboots(), [0, 1]);
        Ok(())
    })
}
