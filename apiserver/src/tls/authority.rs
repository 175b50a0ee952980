//! The apiserver's own certificate authorities, and their succession. The stored authorities and the time go in. The
//! authorities to store, the one that signs, and serving certificates come out.
//!
//! Halfway through an authority's life its successor is made and published. Only an eighth of a life later does
//! the successor sign, by when every client trusts it; and the old one stays trusted until it expires.

use std::time::Duration;

use models::time::{Span, Time};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};

/// A certificate is backdated by this much, since clocks differ and a certificate from the future is refused.
const CLOCK_SKEW_SECONDS: i64 = 3600;
/// The latest Unix time in a certificate. It is in the year 6325, well within the dates that `rcgen` can hold.
const MAX_TIMESTAMP: i64 = 1 << 37;

/// The authorities as their Secret stores them, with the oldest first.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Authorities(Vec<Authority>);

/// A self-signed certificate authority. Its certificate and key are in PEM, and the names of its fields are stored.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Authority {
    pub certificate: String,
    key: String,
    made: Time,
    pub expires: Time,
}

/// A serving certificate and its key, in PEM.
pub(super) struct IssuedCertificate {
    pub certificate: String,
    pub key: String,
}

impl Authorities {
    /// These authorities without the expired ones, and with a successor if one is due.
    pub fn renewed(&self, lifetime: Span, now: Time) -> Result<Self, rcgen::Error> {
        let mut valid: Vec<Authority> = self.valid(now).cloned().collect();
        let needs_successor = valid.last().is_none_or(|newest| newest.successor_due(lifetime) <= now);
        if needs_successor {
            valid.push(Authority::new(lifetime, now)?);
        }
        Ok(Self(valid))
    }

    /// The authorities that have not expired.
    pub fn valid(&self, now: Time) -> impl DoubleEndedIterator<Item = &Authority> {
        self.0.iter().filter(move |authority| now < authority.expires)
    }

    /// The newest authority that has been published for long enough to sign. If none has, the oldest signs at once.
    pub fn signer(&self, now: Time) -> Option<&Authority> {
        let established = self.valid(now).rfind(|authority| authority.signs_from() <= now);
        established.or_else(|| self.valid(now).next())
    }

    /// The next time at which an authority begins to sign, needs a successor, or expires.
    pub fn next_change(&self, lifetime: Span, now: Time) -> Option<Time> {
        let mut changes = Vec::new();
        for authority in &self.0 {
            changes.push(authority.signs_from());
            changes.push(authority.successor_due(lifetime));
            changes.push(authority.expires);
        }
        changes.into_iter().filter(|time| now < *time).min()
    }
}

impl Authority {
    fn new(lifetime: Span, made: Time) -> Result<Self, rcgen::Error> {
        let key = KeyPair::generate()?;
        let mut authority =
            Self { certificate: String::new(), key: key.serialize_pem(), made, expires: made + lifetime };
        authority.certificate = authority.ca_params()?.self_signed(&key)?.pem();
        Ok(authority)
    }

    /// Makes a serving certificate. Each replica has its own, whose key never leaves its memory.
    pub fn issue(&self, dns_names: Vec<String>) -> Result<IssuedCertificate, rcgen::Error> {
        let mut params = self.base_params(dns_names, models::names::APISERVER)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let issuer = Issuer::new(self.ca_params()?, KeyPair::from_pem(&self.key)?);
        let certificate = params.signed_by(&key, &issuer)?;
        Ok(IssuedCertificate { certificate: certificate.pem(), key: key.serialize_pem() })
    }

    fn lifetime(&self) -> Span {
        Span::between(self.made, self.expires)
    }

    fn signs_from(&self) -> Time {
        let eighth_of_lifetime = self.lifetime().half().half().half();
        self.made + eighth_of_lifetime
    }

    /// A successor is due halfway through the authority's life, or sooner if a shorter lifetime is configured since.
    fn successor_due(&self, configured_lifetime: Span) -> Time {
        self.made + self.lifetime().min(configured_lifetime).half()
    }

    /// The parameters of the authority's certificate. The issuer's subject is rebuilt from them for each signature, so
    /// it must stay as it is in every release.
    fn ca_params(&self) -> Result<CertificateParams, rcgen::Error> {
        let common_name = format!("brupop-authority-{}", self.made.timestamp());
        let mut params = self.base_params(Vec::new(), &common_name)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(params)
    }

    /// The parameters of a certificate that is valid for as long as this authority.
    fn base_params(&self, dns_names: Vec<String>, common_name: &str) -> Result<CertificateParams, rcgen::Error> {
        let epoch = rcgen::date_time_ymd(1970, 1, 1);
        let mut params = CertificateParams::new(dns_names)?;
        params.distinguished_name.push(DnType::CommonName, common_name);
        params.not_before = epoch + since_epoch(self.made.timestamp() - CLOCK_SKEW_SECONDS);
        params.not_after = epoch + since_epoch(self.expires.timestamp());
        Ok(params)
    }
}

fn since_epoch(timestamp: i64) -> Duration {
    Duration::from_secs(timestamp.clamp(0, MAX_TIMESTAMP) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Span = Span::minutes(24 * 60);

    #[test]
    fn an_authority_is_published_long_before_it_signs_and_retired_long_before_it_expires() {
        let lifetime = DAY.times(360);
        let start = service::now();
        let mut now = start;
        let mut authorities = Authorities::default().renewed(lifetime, now).unwrap();
        while now < start + lifetime.times(3) {
            now = authorities.next_change(lifetime, now).unwrap();
            let published = authorities.clone();
            assert!(published.signer(now).unwrap().expires >= now + DAY.times(135));

            authorities = authorities.renewed(lifetime, now).unwrap();
            let signer = authorities.signer(now).unwrap();
            assert!(published.0.contains(signer));
            assert!(signer.made + DAY.times(45) <= now);
            assert!(authorities.0.len() <= 2);
        }
    }

    #[test]
    fn after_a_long_sleep_a_new_authority_signs_at_once() {
        let now = service::now();
        let later = now + DAY.times(9);
        let expired = Authorities::default().renewed(DAY, now).unwrap();
        let renewed = expired.renewed(DAY, later).unwrap();
        assert_eq!(renewed.signer(later).unwrap().made, later);
    }
}
