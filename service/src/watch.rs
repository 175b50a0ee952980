//! Watches that never end, and never flood the API server.
//!
//! An `Api` and a selector go in, and a stream of events with no errors comes out: failures are logged and retried
//! here. Every watch reads its objects one at a time, as [`Checked`], so an unreadable object hides no other.

use std::future::ready;

use futures::{
    FutureExt, Stream, StreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Api,
    runtime::watcher::{self, Config, Error, Event},
};
use models::time::Span;

use crate::{
    checked::Checked,
    client::{self, Object},
    errors::describe,
    retry::RetryBackoff,
    unparsed::Unparsed,
};

/// A list holds the text of one page in memory at a time, so pages are small.
const PAGE_SIZE: u32 = 100;
/// kube-apiserver's cache goes through all remaining objects for each page, so a list of very many needs larger pages.
const LARGE_PAGE_SIZE: u32 = 400;

/// Watches objects, each without the fields that cannot be read. `what` names the objects in the log.
pub fn watch<K: Object + 'static>(api: Api<K>, config: Config, what: &str) -> impl Stream<Item = Event<K>> + use<K> {
    watch_checked(api, config, what).filter_map(|event| ready(readable_event(event)))
}

/// Like [`watch`], for a kind of which a cluster may have a hundred thousand.
pub fn watch_many<K: Object + 'static>(
    api: Api<K>,
    config: Config,
    what: &str,
) -> impl Stream<Item = Event<K>> + use<K> {
    let events = retrying(api, config.page_size(LARGE_PAGE_SIZE), what, IfCrdIsMissing::Wait);
    events.filter_map(|event| ready(readable_event(event)))
}

/// Watches objects, and tells of each whether all of it could be read. `what` names the objects in the log.
pub fn watch_checked<K: Object + 'static>(
    api: Api<K>,
    config: Config,
    what: &str,
) -> impl Stream<Item = Event<Checked<K>>> + use<K> {
    retrying(api, config.page_size(PAGE_SIZE), what, IfCrdIsMissing::Wait)
}

/// Like [`watch_checked`], but a kind whose CRD is missing is listed as having no objects. That lets the operator be
/// upgraded before its CRDs.
pub fn watch_optional<K: Object + 'static>(
    api: Api<K>,
    config: Config,
    what: &str,
) -> impl Stream<Item = Event<Checked<K>>> + use<K> {
    retrying(api, config.page_size(PAGE_SIZE), what, IfCrdIsMissing::ListNothing)
}

fn retrying<K: Object + 'static>(
    api: Api<K>,
    config: Config,
    what: &str,
    if_crd_is_missing: IfCrdIsMissing,
) -> impl Stream<Item = Event<Checked<K>>> + use<K> {
    let api = Unparsed::api(&api);
    let events = watcher::watcher(api.clone(), config.clone()).boxed();
    let backoff = RetryBackoff::new(format!("watch {what}"));
    let watch = RetryingWatch { api, config, events, is_listing: false, backoff, if_crd_is_missing, retry_after: None };
    stream::unfold(watch, |mut watch| async {
        let event = watch.next().await?;
        Some((parse_event(event), watch))
    })
}

/// Watches the object of one name, without the fields that cannot be read. Yields `None` while there is no object.
pub fn watch_one<K: Object + 'static>(api: Api<K>, name: &str, what: &str) -> impl Stream<Item = Option<K>> + use<K> {
    single_object(watch(api, select_name(name), what))
}

/// Like [`watch_one`], but tells whether all of the object could be read.
pub fn watch_one_checked<K: Object + 'static>(
    api: Api<K>,
    name: &str,
    what: &str,
) -> impl Stream<Item = Option<Checked<K>>> + use<K> {
    single_object(watch_checked(api, select_name(name), what))
}

/// Like [`watch_one_checked`], but yields `None` while the kind's CRD is missing. That is not logged, since every node would
/// repeat what the controller says.
pub fn watch_one_optional<K: Object + 'static>(
    api: Api<K>,
    name: &str,
    what: &str,
) -> impl Stream<Item = Option<Checked<K>>> + use<K> {
    single_object(retrying(api, select_name(name), what, IfCrdIsMissing::ListNothingQuietly))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum IfCrdIsMissing {
    /// The list does not end until the CRD exists.
    Wait,
    ListNothing,
    ListNothingQuietly,
}

/// kube's watcher, with what it takes to start a new one after a failure.
struct RetryingWatch {
    api: Api<Unparsed>,
    config: Config,
    events: BoxStream<'static, Result<Event<Unparsed>, Error>>,
    /// Whether the watcher has begun a list and not yet finished it.
    is_listing: bool,
    backoff: RetryBackoff,
    if_crd_is_missing: IfCrdIsMissing,
    /// If the watcher has failed, how long to wait before a new one is started.
    retry_after: Option<Span>,
}

impl RetryingWatch {
    async fn next(&mut self) -> Option<Event<Unparsed>> {
        loop {
            if let Some(delay) = self.retry_after.take() {
                tokio::time::sleep(delay.duration()).await;
                // The watch starts again with a list, since etcd may have been restored to an older revision. A watch
                // that resumed would wait in silence for the revision that it has reached.
                self.events = watcher::watcher(self.api.clone(), self.config.clone()).boxed();
            }
            match self.next_or_timeout().await? {
                // `Init` comes before each try at a list, so it does not show that the API server answers again.
                Ok(Event::Init) => return Some(Event::Init),
                Ok(event) => {
                    self.backoff.succeeded();
                    return Some(event);
                }
                Err(error) => {
                    let is_crd_missing =
                        matches!(&error, Error::InitialListFailed(cause) if client::has_code(cause, 404));
                    let is_quiet = is_crd_missing && self.if_crd_is_missing == IfCrdIsMissing::ListNothingQuietly;
                    let backoff = &mut self.backoff;
                    self.retry_after =
                        Some(if is_quiet { backoff.failed_quietly() } else { backoff.failed(&explain(&error)) });
                    if is_crd_missing && self.if_crd_is_missing != IfCrdIsMissing::Wait {
                        return Some(Event::InitDone);
                    }
                }
            }
        }
    }

    /// The watcher's next event. kube's watcher has no timeout for a list, so each page of one gets a timeout here.
    async fn next_or_timeout(&mut self) -> Option<Result<Event<Unparsed>, Error>> {
        let event = if self.is_listing {
            match client::with_timeout(self.events.next().map(Ok)).await {
                Ok(event) => event?,
                Err(timeout) => Err(Error::InitialListFailed(timeout)),
            }
        } else {
            self.events.next().await?
        };
        self.is_listing = matches!(event, Ok(Event::Init | Event::InitApply(_)));
        Some(event)
    }
}

fn parse_event<K: Object>(event: Event<Unparsed>) -> Event<Checked<K>> {
    match event {
        Event::Init => Event::Init,
        Event::InitApply(object) => Event::InitApply(Checked::parse(&object)),
        Event::InitDone => Event::InitDone,
        Event::Apply(object) => Event::Apply(Checked::parse(&object)),
        Event::Delete(object) => Event::Delete(Checked::parse(&object)),
    }
}

/// The event with the readable part of its object, or `None` if the object has no readable part.
fn readable_event<K>(event: Event<Checked<K>>) -> Option<Event<K>> {
    match event {
        Event::Init => Some(Event::Init),
        Event::InitApply(object) => object.readable_part().ok().map(Event::InitApply),
        Event::InitDone => Some(Event::InitDone),
        Event::Apply(object) => object.readable_part().ok().map(Event::Apply),
        Event::Delete(object) => object.readable_part().ok().map(Event::Delete),
    }
}

fn select_name(name: &str) -> Config {
    Config::default().fields(&format!("metadata.name={name}"))
}

/// Turns the events of a watch that selects one name into the successive states of that object.
fn single_object<K>(events: impl Stream<Item = Event<K>>) -> impl Stream<Item = Option<K>> {
    let mut listed = None;
    events.filter_map(move |event| {
        // A list yields nothing until it ends, since only then is it known whether the object exists.
        let current = match event {
            Event::Init => {
                listed = None;
                return ready(None);
            }
            Event::InitApply(object) => {
                listed = Some(object);
                return ready(None);
            }
            Event::InitDone => listed.take(),
            Event::Apply(object) => Some(object),
            Event::Delete(_) => None,
        };
        ready(Some(current))
    })
}

/// Words the failure of a watch for the log.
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
