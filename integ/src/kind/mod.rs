//! `make integ`: the image and the charts in a kind cluster, where kubelets, containers and the network are real.

mod cluster;
pub mod simulator;
mod store;
mod stories;
mod suite;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use self::{cluster::Kind, stories::STORIES, suite::Suite};

/// A command that hangs must not hang CI.
const LONGEST_STORY: Duration = Duration::from_secs(900);

/// Runs the stories that are named, or all, one after the other in one cluster.
pub fn run(image: &str, only: &[String]) -> Result<()> {
    let names = STORIES.map(|(name, _)| name);
    ensure!(only.iter().all(|name| names.contains(&name.as_str())), "the stories are {}", names.join(", "));
    let kind = Kind::new()?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let told = tokio::select! {
            told = tell(&kind, image, only) => told,
            _ = service::terminated() => anyhow::bail!("interrupted"),
        };
        if told.is_err() {
            let kept = kind.keep_logs().await.map(|kept| format!("the logs are in {}", kept.display()));
            eprintln!("{}", kept.unwrap_or_else(|error| format!("{error:#}")));
        }
        told
    })
}

async fn tell(kind: &Kind, image: &str, only: &[String]) -> Result<()> {
    let mut started = Instant::now();
    let mut passed = |what: &str| {
        println!("kind: {what} ... ok, {} s", std::mem::replace(&mut started, Instant::now()).elapsed().as_secs());
    };
    let suite = Suite::start(kind, image).await?;
    let stories = async {
        suite.set_up().await?;
        passed("cluster and installation");
        for (name, story) in STORIES.iter().filter(|(name, _)| only.is_empty() || only.iter().any(|o| o == name)) {
            let told = tokio::time::timeout(LONGEST_STORY, story(&suite)).await.context("it does not end");
            told.flatten().with_context(|| format!("the story {name} failed"))?;
            passed(name);
        }
        Ok(())
    };
    let ended = tokio::select! {
        ended = stories => ended,
        broken = suite.keep_watch() => broken,
        broken = suite.restart_hosts() => broken,
    };
    ended.with_context(|| format!("the nodes stand so:\n{}", suite.view().table()))
}
