//! The apiserver's own certificate authorities, and their succession.
//!
//! Halfway through an authority's life its successor is made and published. Only an eighth of a life later does
//! the successor sign, by when every client trusts it; and the old one stays trusted until it expires.

use models::time::{Span, Time};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};

/// Clocks differ, and a certificate from the future is refused.
const CLOCK_SKEW: i64 = 3600;

/// Oldest first.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Authorities(Vec<Authority>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Authority {
    pub certificate: String,
    key: String,
    made: Time,
    pub expires: Time,
}

impl Authorities {
    /// Drops those that have expired, and adds a successor if one is due.
    pub fn renewed(&self, lifetime: Span, now: Time) -> Result<Self, rcgen::Error> {
        let mut valid: Vec<_> = self.valid(now).cloned().collect();
        if valid.last().is_none_or(|newest| newest.successor_due(lifetime) <= now) {
            valid.push(Authority::new(lifetime, now)?);
        }
        Ok(Self(valid))
    }

    pub fn valid(&self, now: Time) -> impl DoubleEndedIterator<Item = &Authority> {
        self.0.iter().filter(move |authority| now < authority.expires)
    }

    pub fn signer(&self, now: Time) -> Option<&Authority> {
        self.valid(now).rfind(|authority| authority.signs_from() <= now).or_else(|| self.valid(now).next())
    }

    /// When any of the answers above next changes.
    pub fn next_change(&self, lifetime: Span, now: Time) -> Option<Time> {
        let times = self
            .0
            .iter()
            .flat_map(|authority| [authority.signs_from(), authority.successor_due(lifetime), authority.expires]);
        times.filter(|time| now < *time).min()
    }
}

impl Authority {
    fn new(lifetime: Span, made: Time) -> Result<Self, rcgen::Error> {
        let key = KeyPair::generate()?;
        let mut authority =
            Self { certificate: String::new(), key: key.serialize_pem(), made, expires: made + lifetime };
        authority.certificate = authority.own_params()?.self_signed(&key)?.pem();
        Ok(authority)
    }

    /// Makes a serving certificate and its key, in PEM. Each replica has its own, which never leaves its memory.
    pub fn issue(&self, names: Vec<String>) -> Result<(String, String), rcgen::Error> {
        let mut params = self.params(names, models::names::APISERVER)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let (key, issuer) = (KeyPair::generate()?, Issuer::new(self.own_params()?, KeyPair::from_pem(&self.key)?));
        Ok((params.signed_by(&key, &issuer)?.pem(), key.serialize_pem()))
    }

    fn life(&self) -> Span {
        Span::between(self.made, self.expires)
    }

    fn signs_from(&self) -> Time {
        self.made + self.life().half().half().half()
    }

    fn successor_due(&self, lifetime: Span) -> Time {
        self.made + self.life().min(lifetime).half()
    }

    /// The subject is rebuilt from these for each signature, so it must stay as it is in every release.
    fn own_params(&self) -> Result<CertificateParams, rcgen::Error> {
        let mut params = self.params(Vec::new(), &format!("brupop-authority-{}", self.made.timestamp()))?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(params)
    }

    fn params(&self, names: Vec<String>, common_name: &str) -> Result<CertificateParams, rcgen::Error> {
        let at = |seconds: i64| {
            rcgen::date_time_ymd(1970, 1, 1) + std::time::Duration::from_secs(seconds.clamp(0, 1 << 37) as u64)
        };
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name.push(DnType::CommonName, common_name);
        (params.not_before, params.not_after) = (at(self.made.timestamp() - CLOCK_SKEW), at(self.expires.timestamp()));
        Ok(params)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Span = Span::minutes(24 * 60);

    #[test]
    fn an_authority_is_published_long_before_it_signs_and_retired_long_before_it_expires() {
        let (lifetime, start) = (DAY.times(360), service::now());
        let mut now = start;
        let mut authorities = Authorities::default().renewed(lifetime, now).unwrap();
        while now < start + lifetime.times(3) {
            now = authorities.next_change(lifetime, now).unwrap();
            let published = authorities.clone();
            assert!(published.signer(now).unwrap().expires >= now + DAY.times(135));
            authorities = authorities.renewed(lifetime, now).unwrap();
            let signer = authorities.signer(now).unwrap();
            assert!(published.0.contains(signer) && signer.made + DAY.times(45) <= now);
            assert!(authorities.0.len() <= 2);
        }
    }

    #[test]
    fn after_a_long_sleep_a_new_authority_signs_at_once() {
        let (now, later) = (service::now(), service::now() + DAY.times(9));
        let authorities = Authorities::default().renewed(DAY, now).unwrap().renewed(DAY, later).unwrap();
        assert_eq!(authorities.signer(later).unwrap().made, later);
    }
}
