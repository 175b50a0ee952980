//! `kubectl brs`.

use std::{cell::Cell, net::Ipv4Addr};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use crate::prelude::*;

async fn facts(s: &Sandbox, arguments: &str) -> Result<Value> {
    Ok(serde_json::from_slice(&s.plugin()?.args(arguments.split(' ')).arg("-ojson").output().await?.stdout)?)
}

async fn exit_code(s: &Sandbox, arguments: &str) -> Result<Option<i32>> {
    Ok(s.plugin()?.args(arguments.split(' ')).output().await?.status.code())
}

fn node(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "name": name})
}

#[test]
fn a_rollout_is_planned_steered_waited_for_and_looked_back_on() -> Result<()> {
    scenario(4).limit(2).run(async |s| {
        s.deploy(Workload::stateful_set("db", 1).on("node-4").budget(0)).await?;
        has(s.brs("pause --all --reason=incident").await?, "pauses the whole fleet");
        s.publish(NEW)?;
        s.until("all are paused", |view| view.nodes.keys().all(|node| view.says(node, "Paused", "incident"))).await?;
        has(s.brs("why node-1").await?, "kubectl brs resume --all");
        has(s.brs("plan").await?, "No node would be updated");
        s.kubectl("wait --for=condition=Ready updatepolicy/default brs/brs-node-1 --timeout=2m").await?;
        assert_eq!(exit_code(s, &format!("wait --version {NEW} --timeout 0s")).await?, Some(3));

        s.policy(
            "all",
            "{rollout: {maxUnavailable: 2}, schedule: {windows: [{cron: '0 0 0 1 1 * 2099', duration: 1d}]}}",
        )
        .await?;
        s.brs("resume --all").await?;
        s.says("node-1", "OutsideWindow", "2099").await?;
        let plan = facts(s, "plan").await?;
        let canary = node(plan["waves"][0]["nodes"][0]["node"]["name"].as_str().context("no canary")?);
        assert_eq!(
            plan["waves"][0],
            json!({"starts": "2099-01-01T00:00:00Z", "nodes": [{"node": canary, "version": NEW}]})
        );
        assert_eq!(
            (plan["waves"][1]["nodes"].as_array().map(Vec::len), &plan["finish"]),
            (Some(2), &json!("2099-01-01T00:10:00Z"))
        );
        has(&plan["notPlanned"][0]["message"], "budget db allows no eviction");
        std::fs::write(
            s.path("try.yaml"),
            "apiVersion: brupop.bottlerocket.aws/v1\nkind: UpdatePolicy\nmetadata: {name: all}\nspec: {}",
        )?;
        assert_eq!(
            facts(s, &format!("plan -f {}", s.path("try.yaml").display())).await?["waves"].as_array().map(Vec::len),
            Some(3)
        );
        assert_eq!((s.reboots(), &s.view().policies["all"]["metadata"]["generation"]), (vec![0; 4], &json!(1)));

        s.brs("hold node-4 --reason=primary").await?;
        assert_eq!(exit_code(s, &format!("expedite {NEW}")).await?, Some(1), "there are two policies");
        s.brs(&format!("expedite {NEW} --policy all")).await?;
        s.run(&["node-1", "node-2", "node-3"], NEW).await?;
        s.until("the policy has counted them", |view| view.policy("all")["upToDate"] == 3).await?;
        let status = s.brs("status").await?;
        ["3/4", "1 on 1.20.0, 3 on 1.21.0", "Held: node-4: the node is held: primary"]
            .iter()
            .for_each(|part| has(&status, part));
        assert!(!status.contains('\x1b'));
        let status = facts(s, "status").await?;
        assert_eq!(
            (&status["policies"][0]["policy"]["kind"], &status["policies"][0]["waiting"][0]["node"]),
            (&json!("UpdatePolicy"), &node("node-4"))
        );

        s.kubectl("delete pdb -n default db").await?;
        s.brs("unhold node-4").await?;
        has(s.brs(&format!("wait --version v{NEW} --timeout 2m")).await?, "4 of 4 nodes run 1.21.0");
        s.kubectl("wait --for=condition=UpToDate updatepolicy/all --timeout=2m").await?;
        has(s.brs("history node-4").await?, "Succeeded");
        has(s.brs("history -o yaml").await?, "kind: Node");
        has(s.kubectl("get brs -o wide").await?, "STEP AGE");
        Ok(())
    })
}

#[test]
fn a_halt_fails_a_pipeline_and_is_lifted_by_a_retry() -> Result<()> {
    scenario(2).set("controller.retryBackoff", "100ms").run(async |s| {
        s.observer().second_reboot_expected = true;
        assert_eq!(exit_code(s, "retry").await?, Some(1));
        s.publish_bad(NEW, Defect::FallsBack)?;
        assert_eq!(exit_code(s, &format!("wait --version {NEW} --timeout 2m")).await?, Some(4));
        s.kubectl("wait --for=condition=Ready=false updatepolicy/default --timeout=2m").await?;
        has(s.brs("status").await?, "1.21.0 is halted since");
        s.until("both say so", |view| view.nodes.keys().all(|node| view.says(node, "Halted", NEW))).await?;
        has(s.brs("why node-2").await?, "kubectl brs retry 1.21.0");

        s.brs("pause").await?;
        s.release(NEW, |release| release.defect = None)?;
        s.brs("retry").await?;
        s.says("node-1", "Paused", "policy default").await?;
        s.brs("resume").await?;
        s.all_run(NEW).await
    })
}

#[test]
fn the_status_shows_a_split_between_hosts_and_its_cause() -> Result<()> {
    scenario(2).run(async |s| {
        s.release(NEW, |release| release.held_from = ["node-2".into()].into())?;
        s.run(&["node-1"], NEW).await?;
        s.until("the policy says so", |view| view.policy("default")["reason"] == "NotOffered").await?;
        let status = s.brs("status").await?;
        ["1 on 1.20.0, 1 on 1.21.0", "NotOffered: node-2", "its release wave has not come", "(checked 20"]
            .iter()
            .for_each(|part| has(&status, part));
        Ok(())
    })
}

#[test]
fn the_doctor_finds_nothing_in_a_sound_cluster_and_each_fault_with_its_fix() -> Result<()> {
    scenario(2).run(async |s| {
        s.poll("nothing is found", async || s.brs("doctor").await.map(|_| true)).await?;
        s.publish(NEW)?;
        let finished = |view: &View| {
            view.ledger()["releases"][NEW]["rollouts"]["default"]["finished"]
                .as_str()
                .and_then(|at| at.parse::<chrono::DateTime<chrono::Utc>>().ok())
        };
        s.until("the rollout is finished", |view| finished(view).is_some()).await?;
        s.poll("a new second has begun", async || {
            Ok(finished(&s.view()).is_some_and(|at| at.timestamp() < chrono::Utc::now().timestamp()))
        })
        .await?;
        s.brs("pause").await?;
        s.add_node("late").await?;
        s.says("late", "Paused", "").await?;
        s.kubectl(&format!("label node node-2 {LABEL}-")).await?;
        s.deploy(Workload::deployment("db", 1).budget(0)).await?;
        s.request("POST", "/api/v1/nodes", Some(json!({"metadata": {"name": "gpu", "labels": {LABEL: "2.0.0"}}})))
            .await?;
        s.scale("brupop-apiserver", 0).await?;
        s.kubectl("delete clusterrolebinding/brupop-apiserver configmap/brupop-trust").await?;

        let expected = [
            "brupop-apiserver has no Ready pod",
            "shadows cannot be read as v1",
            "holds no authority",
            "the apiserver may not create pods/eviction",
            "have no agent: gpu",
            "not labelled for updates: node-2",
            "launch on an old or halted version: late",
            "default/db can never allow an eviction",
        ];
        s.poll("all are found", async || {
            let found = facts(s, "doctor").await?.to_string();
            anyhow::ensure!(expected.iter().all(|problem| found.contains(problem)), "{found}");
            Ok(true)
        })
        .await?;
        s.kubectl("delete crd updatepolicies.brupop.bottlerocket.aws").await?;
        has(facts(s, "doctor").await?, "updatepolicies.brupop.bottlerocket.aws is missing");
        assert_eq!(exit_code(s, "doctor").await?, Some(1));
        Ok(())
    })
}

#[test]
fn validation_and_completion_need_no_cluster() -> Result<()> {
    let plugin = || anyhow::Ok(std::process::Command::new(brupop_integ::program("kubectl-brs")?));
    for example in std::fs::read_dir(brupop_integ::repository().join("deploy/examples"))? {
        let output = plugin()?.env_clear().args(["validate", "-f"]).arg(example?.path()).output()?;
        assert!(output.status.success(), "{output:?}");
    }
    has(String::from_utf8(plugin()?.env_clear().args(["completion", "bash"]).output()?.stdout)?, "unhold");
    let folder = tempfile::tempdir()?;
    std::os::unix::fs::symlink(brupop_integ::program("kubectl-brs")?, folder.path().join("kubectl_complete-brs"))?;
    let complete =
        |words: &[&str]| std::process::Command::new(folder.path().join("kubectl_complete-brs")).args(words).output();
    assert_eq!(
        (complete(&["re"])?.stdout, complete(&["wait", "--ti"])?.stdout),
        (b"resume\nretry\n:4\n".into(), b"--timeout\n:4\n".into())
    );

    let full = std::fs::File::create("/dev/full")?;
    assert!(!plugin()?.args(["validate", "-f", "/dev/null"]).stdout(full).output()?.status.success());
    Ok(())
}

/// Serves as an HTTP proxy to the sandbox's own API server, and counts the tunnels.
async fn proxy(listener: TcpListener, api_server: Ipv4Addr, tunnels: &Cell<usize>) -> Result<()> {
    loop {
        let mut client = BufReader::new(listener.accept().await?.0);
        let mut request = String::new();
        while !request.ends_with("\r\n\r\n") && client.read_line(&mut request).await? > 0 {}
        has(request, &format!("CONNECT {api_server}:6443"));
        let mut server = TcpStream::connect((api_server, 6443)).await?;
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        tunnels.set(tunnels.get() + 1);
        tokio::task::spawn_local(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
    }
}

#[test]
fn the_plugin_works_through_the_proxy_of_a_variable_or_a_kubeconfig() -> Result<()> {
    scenario(1).run(async |s| {
        let listener = TcpListener::bind((s.address(3), 0)).await?;
        let url = format!("http://{}", listener.local_addr()?);
        let mut kubeconfig: Value = serde_json::from_slice(&std::fs::read(s.path("kubeconfig"))?)?;
        kubeconfig["clusters"][0]["cluster"]["proxy-url"] = json!(url);
        std::fs::write(s.path("proxied"), kubeconfig.to_string())?;

        let tunnels = Cell::new(0);
        let ask = async {
            for (variable, value) in [("HTTPS_PROXY", url.clone().into()), ("KUBECONFIG", s.path("proxied"))] {
                let output = s.plugin()?.env(variable, value).arg("status").output().await?;
                assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
                assert_ne!(tunnels.take(), 0, "{variable}");
            }
            Ok(())
        };
        tokio::select! {
            failed = proxy(listener, s.address(1), &tunnels) => failed,
            done = ask => done,
        }
    })
}
