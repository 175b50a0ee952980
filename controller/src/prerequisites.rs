//! The objects that a plan needs but does not make: the ledger and the default policy.
//!
//! The cache goes in, and at most one write comes out, which creates the ledger or reconciles the default policy.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use models::{
    names,
    policy::UpdatePolicy,
    time::{Span, Time},
};
use service::{RetryBackoff, client, describe, now};

use crate::{
    cache::{Cache, LedgerFault},
    default_policy,
};

const RETRY_AFTER_CONFLICT: Span = Span::seconds(1);

pub(crate) struct Prerequisites {
    config_maps: Api<ConfigMap>,
    policies: Api<UpdatePolicy>,
    backoff: RetryBackoff,
    ledger_creation_error: Option<String>,
}

impl Prerequisites {
    pub fn new(client: &Client, namespace: &str) -> Self {
        Self {
            config_maps: Api::namespaced(client.clone(), namespace),
            policies: Api::all(client.clone()),
            backoff: RetryBackoff::new("keep the ledger and the default policy"),
            ledger_creation_error: None,
        }
    }

    /// Why the last try to create the ledger failed, if it did.
    pub fn ledger_creation_error(&self) -> Option<&str> {
        self.ledger_creation_error.as_deref()
    }

    /// Makes the write that is due, if any, and returns when to try again if that failed.
    pub async fn reconcile(&mut self, cache: &Cache) -> Option<Time> {
        let written = match &cache.ledger_fault {
            Some(LedgerFault::Unreadable(why)) => {
                let cause = format!("nothing is updated until the ConfigMap {} is repaired: {why}", names::LEDGER);
                return Some(now() + self.backoff.failed(&cause));
            }
            Some(LedgerFault::Missing) => self.create_ledger().await,
            None => self.reconcile_default_policy(cache).await,
        };
        match written {
            Ok(()) => {
                self.backoff.succeeded();
                None
            }
            Err(error) if client::has_code(&error, 409) => Some(now() + RETRY_AFTER_CONFLICT),
            Err(error) => Some(now() + self.backoff.failed(&describe(&error))),
        }
    }

    async fn create_ledger(&mut self) -> kube::Result<()> {
        match client::ensure(&self.config_maps, names::LEDGER).await {
            Ok(_) => {
                self.ledger_creation_error = None;
                Ok(())
            }
            Err(error) => {
                self.ledger_creation_error = Some(format!("it cannot be created: {}", describe(&error)));
                Err(error)
            }
        }
    }

    async fn reconcile_default_policy(&self, cache: &Cache) -> kube::Result<()> {
        let stored = cache.default_policy.stored.as_ref();
        let wanted = cache.default_policy.wanted.as_ref();
        // Settings with a mistake do not replace the policy that the last good settings gave.
        if cache.cluster.fleet.mistake.is_some() && stored.is_some() {
            return Ok(());
        }
        match default_policy::needed_write(stored, cache.default_policy.has_other_fields, wanted) {
            Some(write) => write.send(&self.policies).await,
            None => Ok(()),
        }
    }
}
