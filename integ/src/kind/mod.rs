//! `make integ`: tests the image and the charts in a kind cluster, where kubelets, containers and the network are real.
//! A registry with a release in it and the names of stories go in. A line is printed for each story that passes, and
//! the first failure comes out as an error.

mod cluster;
mod linux;
mod linux_host;
mod monitors;
mod operations;
mod published;
pub mod simulator;
mod store;
mod stories;
mod suite;
mod surge;
mod uninstall;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tokio::time::timeout;

use self::{cluster::KindCluster, stories::STORIES, suite::Suite};

/// A command that hangs must not hang CI.
const STORY_TIMEOUT: Duration = Duration::from_secs(900);

/// Runs the stories that `only` names, or all if it is empty, one after the other in one cluster.
pub fn run(registry: &str, only: &[String]) -> Result<()> {
    let names = STORIES.map(|story| story.name);
    for name in only {
        ensure!(names.contains(&name.as_str()), "the stories are {}", names.join(", "));
    }
    let cluster = KindCluster::new()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let result = tokio::select! {
            result = run_suite(&cluster, registry, only) => result,
            _ = service::terminated() => bail!("interrupted"),
        };
        if result.is_err() {
            match cluster.export_logs().await {
                Ok(folder) => eprintln!("the logs are in {}", folder.display()),
                Err(error) => eprintln!("{error:#}"),
            }
        }
        result
    })
}

/// Creates the cluster, and runs the stories with the monitors beside them.
async fn run_suite(cluster: &KindCluster, registry: &str, only: &[String]) -> Result<()> {
    let started = Instant::now();
    let suite = Suite::start(cluster, registry).await?;
    let result = tokio::select! {
        result = run_stories(&suite, only, started) => result,
        failure = monitors::enforce_limit(&suite) => failure,
        failure = monitors::reboot_hosts(&suite) => failure,
    };
    result.with_context(|| format!("the nodes stand so:\n{}\nThe cause", suite.view().table().trim_end()))
}

async fn run_stories(suite: &Suite, only: &[String], suite_started: Instant) -> Result<()> {
    suite.set_up().await?;
    print_passed("cluster and installation", suite_started);
    for story in STORIES {
        let is_selected = only.is_empty() || only.iter().any(|name| name == story.name);
        if !is_selected {
            continue;
        }
        let started = Instant::now();
        let result = timeout(STORY_TIMEOUT, (story.run)(suite)).await.context("it does not end");
        result.flatten().with_context(|| format!("the story {} failed", story.name))?;
        print_passed(story.name, started);
    }
    Ok(())
}

fn print_passed(what: &str, started: Instant) {
    println!("kind: {what} ... ok, {} s", started.elapsed().as_secs());
}
