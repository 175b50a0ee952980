//! Watches that never end, and never flood.

use std::{fmt::Debug, time::Duration};

use futures::{Stream, StreamExt, stream};
use kube::{
    Api, Resource,
    runtime::watcher::{self, Config, Error, Event},
};
use serde::de::DeserializeOwned;

use crate::{Trouble, client, describe};

/// Whole objects are held only for the length of one page.
const PAGE: u32 = 100;
/// A watch that has resumed says nothing until something changes, so silence this long counts as success.
const RESUMED: Duration = Duration::from_secs(20);

/// Watches objects. Failures are retried and logged here.
pub fn watch<K>(api: Api<K>, config: Config, what: &str) -> impl Stream<Item = Event<K>> + use<K>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let events = watcher::watcher(api, config.page_size(PAGE)).boxed();
    stream::unfold((events, Trouble::new(format!("watch {what}"))), |(mut events, mut trouble)| async {
        loop {
            let asked = tokio::time::Instant::now();
            let next = events.next().await?;
            if asked.elapsed() >= RESUMED {
                trouble.over();
            }
            match next {
                Ok(event) => {
                    // This one comes before each try at a list, and proves nothing.
                    if !matches!(event, Event::Init) {
                        trouble.over();
                    }
                    return Some((event, (events, trouble)));
                }
                Err(error) => trouble.pause(&explain(&error)).await,
            }
        }
    })
}

/// Watches the object of one name, which is `None` while there is none.
pub fn watch_one<K>(api: Api<K>, name: &str, what: &str) -> impl Stream<Item = Option<K>> + use<K>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let mut listed = None;
    watch(api, Config::default().fields(&format!("metadata.name={name}")), what).filter_map(move |event| {
        std::future::ready(match event {
            Event::Init => listed.take().and(None),
            Event::InitApply(object) => listed.replace(object).and(None),
            Event::InitDone => Some(listed.take()),
            Event::Apply(object) => Some(Some(object)),
            Event::Delete(_) => Some(None),
        })
    })
}

fn explain(error: &Error) -> String {
    match error {
        Error::InitialListFailed(cause) | Error::WatchStartFailed(cause) if client::has_code(cause, 404) => {
            "the API server does not know this kind; its CRD is missing (ours come with the chart bottlerocket-shadow)"
                .into()
        }
        Error::InitialListFailed(cause) | Error::WatchStartFailed(cause) | Error::WatchFailed(cause) => describe(cause),
        Error::WatchError(status) => status.message.clone(),
        Error::NoResourceVersion => error.to_string(),
    }
}
