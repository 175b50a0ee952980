//! The storage of the audit trail. ConfigMaps go in, and pages of [`Record`]s come out, or the reverse.
//!
//! The ConfigMap [`HEAD`] holds the page that is being filled. A full page is copied to one of [`ARCHIVES`] further
//! ConfigMaps, where it replaces the oldest page. Their names are fixed, so that RBAC can name them.

use std::io::{Read, Write};

use anyhow::{Context, Result};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use k8s_openapi::{ByteString, api::core::v1::ConfigMap};
use kube::{Api, ResourceExt};
use models::audit::Record;
use serde_json::{Value, json};

use crate::{client, describe};

/// The ConfigMap with the newest page.
pub const HEAD: &str = "brupop-audit";
/// How many full pages are kept. With [`RECORDS_IN_A_PAGE`], that is 25 weekly updates of 5,000 nodes.
pub const ARCHIVES: u64 = 128;
const RECORDS_IN_A_PAGE: usize = 1000;
/// A page of very long records is full sooner, so that it fits in a ConfigMap even if it does not compress.
const BYTES_IN_A_PAGE: usize = 700 << 10;
/// No page that a controller has written comes near this size.
const MOST_BYTES_READ: u64 = 4 << 20;
/// This many missing archives in a row are the end of the trail. Fewer are a gap that somebody has made.
const MISSING_AT_THE_END: usize = 3;
const NUMBER_KEY: &str = "page";
const RECORDS_KEY: &str = "records.jsonl.gz";

/// Some records, in the order in which they were made.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Page {
    /// Pages are numbered from zero.
    pub number: u64,
    /// One line of JSON for each record. The lines stay text, so that the fields of a later release are kept.
    lines: String,
}

impl Page {
    /// Reads a ConfigMap, or returns `None` if it has no page yet.
    pub fn read(stored: &ConfigMap) -> Result<Option<Self>> {
        let Some(number) = stored.data.as_ref().and_then(|data| data.get(NUMBER_KEY)) else { return Ok(None) };
        let compressed = stored.binary_data.as_ref().and_then(|data| data.get(RECORDS_KEY));
        let read = || {
            let compressed = compressed.with_context(|| format!("it has no {RECORDS_KEY}"))?;
            let mut lines = String::new();
            GzDecoder::new(compressed.0.as_slice()).take(MOST_BYTES_READ).read_to_string(&mut lines)?;
            anyhow::Ok(Self { number: number.parse::<u32>()?.into(), lines })
        };
        read()
            .map(Some)
            .with_context(|| format!("the ConfigMap {} is damaged; restore or delete it", stored.name_any()))
    }

    /// The merge patch that stores the page.
    pub fn patch(&self) -> Result<Value> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(self.lines.as_bytes())?;
        let compressed = ByteString(encoder.finish()?);
        Ok(json!({"data": {NUMBER_KEY: self.number.to_string()}, "binaryData": {RECORDS_KEY: compressed}}))
    }

    /// Whether the page takes no further record.
    pub fn is_full(&self) -> bool {
        self.lines.len() >= BYTES_IN_A_PAGE || self.lines.lines().count() >= RECORDS_IN_A_PAGE
    }

    /// Adds a record.
    pub fn push(&mut self, record: &Record) {
        self.lines += &format!("{}\n", json!(record));
    }

    /// The empty page that follows this one.
    pub fn next(&self) -> Self {
        Self { number: self.number + 1, lines: String::new() }
    }

    /// The ConfigMap that holds the page once it is full.
    pub fn archive_name(&self) -> String {
        archive_name(self.number)
    }
}

fn archive_name(number: u64) -> String {
    format!("{HEAD}-{}", number % ARCHIVES)
}

/// What is missing from a trail that has been read.
#[derive(Default)]
pub struct Gaps {
    /// Whether the oldest pages have been replaced.
    pub has_wrapped: bool,
    /// A sentence for each page that is missing or damaged.
    pub problems: Vec<String>,
}

/// Passes every record to `take`, the oldest first. Only one page is in memory at a time.
pub async fn read_all(config_maps: &Api<ConfigMap>, mut take: impl FnMut(Record)) -> kube::Result<Gaps> {
    let mut gaps = Gaps::default();
    let stored_head = client::get(config_maps, HEAD).await?;
    let head = match stored_head.as_ref().map(Page::read).transpose() {
        Ok(head) => head.flatten(),
        Err(error) => {
            gaps.problems.push(describe(error.as_ref()));
            None
        }
    };
    let head = match head {
        Some(head) => head,
        None => page_after_archives(config_maps).await?,
    };

    gaps.has_wrapped = head.number > ARCHIVES;
    for number in head.number.saturating_sub(ARCHIVES)..head.number {
        let name = archive_name(number);
        match client::get(config_maps, &name).await?.as_ref().map(Page::read) {
            Some(Ok(Some(page))) => read_records(&page, &name, &mut take, &mut gaps),
            Some(Err(error)) => gaps.problems.push(describe(error.as_ref())),
            None | Some(Ok(None)) => gaps.problems.push(format!("the ConfigMap {name} is missing")),
        }
    }
    read_records(&head, HEAD, &mut take, &mut gaps);
    Ok(gaps)
}

fn read_records(page: &Page, name: &str, take: &mut impl FnMut(Record), gaps: &mut Gaps) {
    let mut unreadable = 0;
    for line in page.lines.lines() {
        match serde_json::from_str(line) {
            Ok(record) => take(record),
            Err(_) => unreadable += 1,
        }
    }
    if unreadable > 0 {
        gaps.problems.push(format!("{unreadable} of the records in the ConfigMap {name} cannot be read"));
    }
}

/// The empty page with which a trail goes on if its head is new, or has been deleted.
pub async fn page_after_archives(config_maps: &Api<ConfigMap>) -> kube::Result<Page> {
    let mut next = Page::default();
    let mut missing_in_a_row = 0;
    for index in 0..ARCHIVES {
        let Some(stored) = client::get(config_maps, &archive_name(index)).await? else {
            missing_in_a_row += 1;
            if missing_in_a_row == MISSING_AT_THE_END {
                break;
            }
            continue;
        };
        missing_in_a_row = 0;
        if let Ok(Some(page)) = Page::read(&stored)
            && page.number >= next.number
        {
            next = page.next();
        }
    }
    Ok(next)
}

#[cfg(test)]
mod tests {
    use models::text::fingerprint;

    use super::*;

    fn stored(page: &Page) -> ConfigMap {
        serde_json::from_value(page.patch().unwrap()).unwrap()
    }

    /// A record with names as long and as random as those of an EKS cluster.
    fn record(number: usize) -> Record {
        let random = fingerprint(&[&number.to_string()]);
        let time =
            |seconds: usize| format!("2027-01-02T03:{:02}:{:02}.{:03}Z", seconds / 60 % 60, seconds % 60, random % 997);
        let record = json!({
            "attempt": format!("{:08x}-{}", random as u32, number % 90),
            "node": format!("ip-10-{}-{}-{}.eu-central-1.compute.internal", random % 251, random % 241, random % 239),
            "providerID": format!("aws:///eu-central-1a/i-0{:016x}", fingerprint(&["instance", &number.to_string()])),
            "policy": "production", "from": "1.52.0", "to": "1.53.0", "offered": time(number / 9), "finished": time(number),
            "outcome": "Succeeded", "authors": {"approvedBy": "arn:aws:sts::111122223333:assumed-role/on-call/someone"},
        });
        serde_json::from_value(record).unwrap()
    }

    #[test]
    fn the_trail_holds_90_days_of_5000_weekly_updates_in_under_8_mib() {
        let mut page = Page::default();
        let mut records = Vec::new();
        while !page.is_full() {
            records.push(record(records.len()));
            page.push(&records[records.len() - 1]);
        }
        assert!(records.len() * ARCHIVES as usize >= 5000 * 13 * 3 / 2);
        let config_map = stored(&page);
        let bytes = config_map.binary_data.as_ref().unwrap()[RECORDS_KEY].0.len();
        assert!(bytes * (ARCHIVES as usize + 1) < 8 << 20, "{bytes}");

        let mut read = Vec::new();
        read_records(
            &Page::read(&config_map).unwrap().unwrap(),
            HEAD,
            &mut |record| read.push(record),
            &mut Gaps::default(),
        );
        assert_eq!(read, records);
    }

    #[test]
    fn a_field_of_a_later_release_is_kept_and_a_bad_line_hides_no_other() {
        let lines = "{\"node\": \"a\", \"later\": 1}\nnonsense\n";
        let mut page = Page::read(&stored(&Page { number: 3, lines: lines.into() })).unwrap().unwrap();
        page.push(&record(0));
        assert!(page.lines.starts_with(lines));

        let mut count = 0;
        let mut gaps = Gaps::default();
        read_records(&page, HEAD, &mut |_| count += 1, &mut gaps);
        assert_eq!(count, 2);
        assert_eq!(gaps.problems, ["1 of the records in the ConfigMap brupop-audit cannot be read"]);
    }

    #[test]
    fn a_page_that_is_cut_off_anywhere_is_damaged_and_not_shorter() {
        let mut page = Page::default();
        page.push(&record(0));
        let mut config_map = stored(&page);
        while config_map.binary_data.as_mut().unwrap().get_mut(RECORDS_KEY).unwrap().0.pop().is_some() {
            assert!(Page::read(&config_map).is_err());
        }
    }
}
