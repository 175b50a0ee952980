//! Watches that never end, and never flood.

use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Api,
    runtime::watcher::{self, Config, Error, Event},
};

use crate::{
    Checked, RetryBackoff,
    checked::checked,
    client::{self, Object},
    describe,
};

/// Whole objects are held only for the length of one page.
const PAGE: u32 = 100;

struct Watch<K> {
    api: Api<Checked<K>>,
    config: Config,
    events: BoxStream<'static, Result<Event<Checked<K>>, Error>>,
    trouble: RetryBackoff,
}

/// Watches objects, each without the fields that cannot be read. Failures are retried and logged here.
pub fn watch<K: Object + Send + 'static>(
    api: Api<K>,
    config: Config,
    what: &str,
) -> impl Stream<Item = Event<K>> + use<K> {
    watch_checked(api, config, what).filter_map(|event| {
        std::future::ready(match event {
            Event::Init => Some(Event::Init),
            Event::InitApply(object) => object.readable_part().ok().map(Event::InitApply),
            Event::InitDone => Some(Event::InitDone),
            Event::Apply(object) => object.readable_part().ok().map(Event::Apply),
            Event::Delete(object) => object.readable_part().ok().map(Event::Delete),
        })
    })
}

/// The same, but tells of each object whether all of it could be read.
pub fn watch_checked<K: Object + Send + 'static>(
    api: Api<K>,
    config: Config,
    what: &str,
) -> impl Stream<Item = Event<Checked<K>>> + use<K> {
    let (api, config) = (checked(&api), config.page_size(PAGE));
    let events = watcher::watcher(api.clone(), config.clone()).boxed();
    let watch = Watch { api, config, events, trouble: RetryBackoff::new(format!("watch {what}")) };
    stream::unfold(watch, |mut watch| async { Some((watch.next().await?, watch)) })
}

impl<K: Object + Send + 'static> Watch<K> {
    async fn next(&mut self) -> Option<Event<Checked<K>>> {
        loop {
            match self.events.next().await? {
                // This event comes before each try at a list, and does not show that the trouble is over.
                Ok(Event::Init) => return Some(Event::Init),
                Ok(event) => {
                    self.trouble.succeeded();
                    return Some(event);
                }
                Err(error) => {
                    self.trouble.pause(&explain(&error)).await;
                    // The watch starts again with a list, since etcd may have been restored to an older revision. A
                    // watch that resumed would wait in silence for the revision that it has reached.
                    self.events = watcher::watcher(self.api.clone(), self.config.clone()).boxed();
                }
            }
        }
    }
}

/// Watches the object of one name, which is `None` while there is none.
pub fn watch_one<K: Object + Send + 'static>(
    api: Api<K>,
    name: &str,
    what: &str,
) -> impl Stream<Item = Option<K>> + use<K> {
    only(watch(api, named(name), what))
}

/// The same, but tells whether all of the object could be read.
pub fn watch_one_checked<K: Object + Send + 'static>(
    api: Api<K>,
    name: &str,
    what: &str,
) -> impl Stream<Item = Option<Checked<K>>> + use<K> {
    only(watch_checked(api, named(name), what))
}

fn named(name: &str) -> Config {
    Config::default().fields(&format!("metadata.name={name}"))
}

fn only<K>(events: impl Stream<Item = Event<K>>) -> impl Stream<Item = Option<K>> {
    let mut listed = None;
    events.filter_map(move |event| {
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
