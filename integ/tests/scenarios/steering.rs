//! The plugin's commands as a person on call uses them: the two how-tos, and what each command says before it acts.

use std::{fs::File, io::Write, os::unix::ffi::OsStrExt};

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use crate::prelude::*;

const BAD_RELEASE: &str = include_str!("../../../docs/bad-release.md");
const URGENT_FIX: &str = include_str!("../../../docs/urgent-fix.md");
const FROZEN: &str = "{schedule: {freezes: [{from: '2020-01-01', until: '2099-01-04', reason: year end}]}}";

/// The commands of a page, in order.
struct HowTo(std::vec::IntoIter<&'static str>);

impl HowTo {
    fn of(page: &'static str) -> Self {
        let commands: Vec<_> = page.lines().filter_map(|line| line.strip_prefix("kubectl brs ")).collect();
        Self(commands.into_iter())
    }

    /// Runs the page's next command, and asserts that it prints each of `expected`.
    async fn next_prints(&mut self, s: &Sandbox, expected: &[&str]) -> Result<()> {
        let printed = s.brs(self.0.next().context("the page has no more commands")?).await?;
        for text in expected {
            assert_contains(&printed, text);
        }
        Ok(())
    }
}

#[test]
fn a_bad_release_is_stopped_rolled_back_and_retried_as_the_page_says() -> Result<()> {
    scenario(2).run(async |s| {
        s.observer().second_reboot_expected = true;
        s.apply_policy("web", "{}").await?;
        s.wait_for_reason("node-2", "UpToDate", "").await?;
        s.publish(NEW)?;
        s.wait_for_all_on(NEW).await?;
        let mut page = HowTo::of(BAD_RELEASE);

        page.next_prints(s, &["The whole fleet is paused until"]).await?;
        page.next_prints(s, &["The whole fleet is paused until", "2 on 1.21.0"]).await?;
        let effect = "2 nodes: 1.21.0 to 1.20.0, a downgrade, but not now: the whole fleet is paused until";
        page.next_prints(s, &[effect, "Nothing was changed"]).await?;
        assert_eq!(s.request("GET", &ledger_path(), None).await?.to_string().matches("rollback").count(), 0);
        page.next_prints(s, &[effect, "Warning: this downgrades 2 nodes.", "1.21.0 is halted in every policy"]).await?;
        s.wait_for_reason("node-1", "Paused", "incident").await?;
        s.wait_for_reason("node-2", "Paused", "incident").await?;
        assert_contains(s.brs("status").await?, "rolling back from 1.21.0: node-1, node-2");

        // The request outlives the controller that has recorded it.
        restart_controllers(s).await?;
        page.next_prints(s, &["2 nodes: 1.21.0 to 1.20.0, a downgrade, from now on"]).await?;
        page.next_prints(s, &["2 of 2 nodes run 1.20.0"]).await?;
        s.wait_for_reason("node-1", "Halted", "roll back").await?;
        s.wait_for_reason("node-2", "Halted", "roll back").await?;
        assert_eq!(s.view().policies["web"]["metadata"]["generation"], 1);
        let refusal = s.brs("rollback node-1").await.err().context("a second rollback was accepted")?;
        assert_contains(format!("{refusal:#}"), "1.21.0, which it ran before, is halted");
        let refusal = s.brs("rollback --policy web").await.err().context("a second rollback was accepted")?;
        assert_contains(format!("{refusal:#}"), "no node of policy web runs 1.21.0");
        retry_until_ok(s, "a finished rollback is no finding", async || s.brs("doctor").await).await?;

        page.next_prints(s, &["2 nodes: 1.20.0 to 1.21.0, from now on", "1.21.0 is no longer halted."]).await?;
        assert_eq!(page.0.next(), None);
        s.wait_for_all_on(NEW).await?;
        assert_eq!(s.reboots(), [3, 3]);
        Ok(())
    })
}

#[test]
fn an_urgent_fix_crosses_a_freeze_as_the_page_says() -> Result<()> {
    scenario(2).run(async |s| {
        s.apply_policy("web", FROZEN).await?;
        s.until("the policy has both nodes", |view| view.policy_status("web")["nodes"] == 2).await?;
        s.publish(NEW)?;
        s.wait_for_reason("node-1", "Frozen", "frozen through 4 Jan 2099 (year end)").await?;
        s.wait_for_reason("node-2", "Frozen", "").await?;

        let in_vain = s.brs("expedite 1.21.0 --policy web --dry-run").await?;
        assert_contains(&in_vain, "This changes nothing for any node now.");
        assert_contains(&in_vain, "but not now: frozen through");
        assert_contains(s.brs("expedite 9.9.9 --policy web --dry-run").await?, "No host is offered 9.9.9.");

        let mut page = HowTo::of(URGENT_FIX);
        let effect = "2 nodes: 1.20.0 to 1.21.0, from now on, under the limit and the canary.";
        assert_contains(URGENT_FIX, effect);
        page.next_prints(s, &[effect, "Warning: this crosses a freeze of policy web (year end)"]).await?;
        assert_eq!(s.kubectl("get updatepolicy web -o json").await?.matches("expedite").count(), 0);
        page.next_prints(s, &[effect, "1.21.0 is expedited in policy web until"]).await?;
        assert_contains(s.brs("status").await?, "1.21.0 is expedited until");
        page.next_prints(s, &["2 of 2 nodes run 1.21.0"]).await?;
        page.next_prints(s, &["Expedite cancelled."]).await?;
        assert_eq!(page.0.next(), None);
        Ok(())
    })
}

/// Runs the plugin with a terminal as its standard input and error, on which `typed` has been typed.
async fn on_a_terminal(s: &Sandbox, arguments: &str, typed: &str) -> Result<std::process::ExitStatus> {
    let keyboard = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    grantpt(&keyboard)?;
    unlockpt(&keyboard)?;
    let path = ptsname(&keyboard, Vec::new())?;
    let terminal = File::options().read(true).write(true).open(std::ffi::OsStr::from_bytes(path.as_bytes()))?;
    let mut keyboard = File::from(keyboard);
    keyboard.write_all(typed.as_bytes())?;
    let mut plugin = s.plugin()?;
    plugin.args(arguments.split(' ')).stdin(terminal.try_clone()?).stderr(terminal).stdout(std::process::Stdio::null());
    Ok(plugin.status().await?)
}

#[test]
fn a_downgrade_is_asked_about_on_a_terminal_and_other_changes_are_not() -> Result<()> {
    scenario(1).run(async |s| {
        let annotations = async || s.kubectl("get updatepolicy default -o jsonpath={.metadata.annotations}").await;
        assert!(on_a_terminal(s, "pause", "n\n").await?.success());

        assert_eq!(on_a_terminal(s, "expedite 1.12.1", "\n").await?.code(), Some(1));
        assert!(!annotations().await?.contains("1.12.1"));
        assert!(on_a_terminal(s, "expedite 1.12.1", "y\n").await?.success());
        assert_contains(annotations().await?, "1.12.1");
        assert!(on_a_terminal(s, "expedite 1.12.2 --yes", "n\n").await?.success());
        assert_contains(annotations().await?, "1.12.2");
        Ok(())
    })
}

#[test]
fn a_hold_lapses_and_a_command_acts_as_the_user_that_it_names() -> Result<()> {
    scenario(1).run(async |s| {
        let refusal =
            s.brs(&format!("hold node-1 --as visitor -n {NAMESPACE}")).await.err().context("visitor may hold")?;
        assert_contains(format!("{refusal:#}"), "visitor");

        // A user who may patch Nodes and read nothing else can still hold one.
        s.kubectl("create clusterrole holder --verb=patch --resource=nodes").await?;
        s.kubectl("create clusterrolebinding holder --clusterrole=holder --group=on-call").await?;
        let command = format!("hold node-1 --for 1h --as visitor --as-group on-call -n {NAMESPACE}");
        retry_until_ok(s, "the right is granted", async || s.brs(&command).await).await?;
        assert_contains(s.brs(&command).await?, "The effect on nodes is not known");

        s.publish(NEW)?;
        s.wait_for_reason("node-1", "Held", "the node is held until").await?;
        assert_contains(s.brs("hold node-1 --for 3s").await?, "this cuts short the hold of node-1 until");
        s.wait_for_all_on(NEW).await?;

        assert_contains(s.brs("cleanup --dry-run").await?, "Nothing was changed");
        assert!(!s.request("GET", &ledger_path(), None).await?.to_string().contains("decommission"));
        s.scale(CONTROLLER_DEPLOYMENT, 0).await?;
        s.poll("status says so first", async || Ok(s.brs("status").await?.starts_with("No controller is running")))
            .await
    })
}

#[test]
fn why_follows_production_to_the_broken_node_in_staging_and_advises_no_expedite() -> Result<()> {
    scenario(2).run(async |s| {
        s.observer().second_reboot_expected = true;
        let on_node = |node: &str| format!("nodeSelector: {{matchLabels: {{kubernetes.io/hostname: {node}}}}}");
        let staging = format!("{{{}, failure: {{healthTimeout: 10m}}}}", on_node("node-1"));
        s.apply_policy("staging", &staging).await?;
        s.apply_policy("production", &format!("{{{}, version: {{after: [staging]}}}}", on_node("node-2"))).await?;
        s.until("production has its node", |view| view.status("node-2")["policy"] == "production").await?;
        s.deploy(Workload::daemon_set("logs")).await?;

        s.brs("hold node-1 --reason=debugging").await?;
        s.publish_bad(NEW, Defect::DaemonsCrash)?;
        s.wait_for_reason("node-1", "Held", "").await?;
        s.wait_for_reason("node-2", "AwaitingPolicy", "staging").await?;
        let why = s.brs("why node-2").await?;
        assert_contains(&why, "That waits for node-1: Held");
        assert_contains(&why, "Look at node-1. Run `kubectl brs unhold node-1`.");
        let status = s.brs("status").await?;
        assert!(status.find("staging [") < status.find("production ["), "{status}");

        s.brs("unhold node-1").await?;
        s.until("node-1 has rebooted", |view| view.status("node-1")["current_version"] == NEW).await?;
        s.apply_policy("staging", &staging.replace("10m", "1s")).await?;
        s.wait_for_reason("node-1", "Unhealthy", "").await?;
        s.wait_for_reason("node-2", "Halted", "").await?;
        let why = s.brs("why node-2").await?;
        assert_contains(&why, "That waits for node-1: Unhealthy");
        assert_contains(&why, "kubectl brs rollback node-1");
        assert!(!why.contains("expedite"), "{why}");
        let findings = s.brs("doctor").await.err().context("doctor finds nothing")?;
        assert_contains(format!("{findings:#}"), "1.21.0 is halted");
        assert_contains(
            s.brs("retry --dry-run").await?,
            "not everything that failed on 1.21.0 has recovered; see node-1",
        );

        s.brs("rollback node-1").await?;
        s.until("node-1 is back in service", |view| {
            view.status("node-1")["current_version"] == OLD && view.has_reason("node-1", "Halted", "")
        })
        .await?;
        assert_eq!(s.reboots(), [2, 0]);
        Ok(())
    })
}

#[test]
fn a_rollback_that_no_controller_records_says_so_and_can_be_withdrawn() -> Result<()> {
    scenario(1).run(async |s| {
        s.publish(NEW)?;
        s.wait_for_all_on(NEW).await?;
        s.scale(CONTROLLER_DEPLOYMENT, 0).await?;

        let output = s.plugin()?.args(["rollback", "node-1"]).output().await?;
        assert_eq!(output.status.code(), Some(3));
        assert_contains(s.brs("status").await?, "A rollback is requested, and the controller has not recorded it");

        let printed = String::from_utf8(output.stdout)?;
        let (_, withdrawal) = printed.split_once("To withdraw it, run `kubectl ").context("no advice")?;
        s.kubectl(withdrawal.trim_end().trim_end_matches("`.")).await?;
        assert!(!s.brs("status").await?.contains("rollback"));
        s.observer().forget_rollback_requests();
        Ok(())
    })
}

#[test]
fn a_version_soaks_in_staging_and_then_goes_out_in_growing_batches() -> Result<()> {
    scenario(5).limit(4).run(async |s| {
        crate::webhook::webhook_is_in_force(s).await?;
        let refusal = s.apply_policy("production", "{rollout: {growth: 1}}").await.err();
        assert_contains(format!("{:#}", refusal.context("a growth of 1 is accepted")?), "from 2 to 100");
        let production = "{version: {after: [staging], afterSoak: 48h}, rollout: {maxUnavailable: 4, growth: 2}}";
        s.apply_policy("production", production).await?;
        s.apply_policy("staging", "{priority: 1, nodeSelector: {matchLabels: {kubernetes.io/hostname: node-1}}}")
            .await?;
        s.until("staging has its node", |view| view.status("node-1")["policy"] == "staging").await?;

        s.publish(NEW)?;
        for node in ["node-2", "node-3", "node-4", "node-5"] {
            s.wait_for_reason(node, "AwaitingPolicy", "1.21.0 soaks in policy staging until").await?;
        }
        let plan: Value = serde_json::from_str(&s.brs("plan -o json").await?)?;
        let sizes: Vec<usize> = items(&plan["waves"]).iter().map(|batch| items(&batch["nodes"]).len()).collect();
        assert_eq!(sizes, [1, 2, 1]);

        s.apply_policy("production", &production.replace("48h", "1s")).await?;
        s.wait_for_all_on(NEW).await?;
        assert!(s.observer().max_out_of_service <= 2);

        // The generated policy follows the chart's values, so it does not keep such a field.
        let path = "/apis/brupop.bottlerocket.aws/v1/updatepolicies/default";
        s.request("PATCH", path, Some(json!({"spec": {"rollout": {"growth": 2}}}))).await?;
        s.poll("the field is gone", async || {
            Ok(s.request("GET", path, None).await?["spec"]["rollout"]["growth"].is_null())
        })
        .await
    })
}
