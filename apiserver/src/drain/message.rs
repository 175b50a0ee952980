//! Everything that a drain says to the user. A [`Message`] goes in, and its words come out, for the detail of a wait or
//! for a failure. `messages.txt` has them side by side.

use std::fmt;

use models::{
    drain,
    shadow::{Cause, Failure},
    time::Span,
};

/// A `pod` is given as `namespace/name`.
#[derive(Clone, Copy, Debug)]
pub(super) enum Message<'a> {
    // The details of waits.
    Draining,
    LeavingLoadBalancers(Span),
    LettingJobFinish {
        pod: &'a str,
        at_most: Span,
    },
    AwaitingStop {
        pod: &'a str,
    },
    AwaitingVolume(&'a str),

    // Refusals, which are the detail of a wait first and a failure later.
    RefusedByPdb {
        pod: &'a str,
        pdb: &'a str,
        none_is_ready: bool,
    },
    /// `why` is the message of kube-apiserver, or that of `PodToEvict::forbidden_refusal`.
    Refused {
        pod: &'a str,
        why: &'a str,
    },
    /// This refusal stands, and an earlier drain has evicted the other pods in vain.
    StillRefused(&'a str),
    /// This PDB keeps a pod from being evicted. The words follow "it".
    NeedsAnotherNode {
        pdb: &'a str,
    },

    // Failures.
    PermitExpired,
    Uncordoned,
    StuckTerminating {
        pod: &'a str,
    },
    EvictedButRunning {
        pod: &'a str,
    },
    RunningInDeletedNamespace {
        pod: &'a str,
    },
    UnusedVolume(&'a str),
    VolumeNotDetached {
        volume: &'a str,
        timeout: Span,
    },
}

impl Message<'_> {
    /// The failure that has this message.
    pub(super) fn failure(self, cause: Cause) -> Failure {
        Failure::new(cause, self.to_string())
    }
}

impl fmt::Display for Message<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Draining => write!(f, "draining"),
            Self::LeavingLoadBalancers(wait) => {
                write!(f, "leaving load balancers, for {wait} (drain.loadBalancerWait)")
            }
            Self::LettingJobFinish { pod, at_most } => {
                write!(f, "letting pod {pod} finish, for up to {at_most} (drain.waitForJobs)")
            }
            Self::AwaitingStop { pod } => write!(f, "waiting for pod {pod} to stop"),
            Self::AwaitingVolume(volume) => write!(f, "waiting for volume {volume} to detach"),

            Self::RefusedByPdb { pod, pdb, none_is_ready } => {
                f.write_str(&drain::refused_by_budget(pdb, pod, none_is_ready))
            }
            Self::Refused { pod, why } => write!(f, "pod {pod} cannot be evicted: {why}"),
            Self::StillRefused(refusal) => write!(f, "{refusal}; moving the other pods did not help before"),
            Self::NeedsAnotherNode { pdb } => write!(
                f,
                "is under PodDisruptionBudget {pdb}, which needs a replacement on another node, and there is no other node"
            ),

            Self::PermitExpired => write!(f, "the drain began too long after the controller allowed it"),
            Self::Uncordoned => write!(f, "somebody uncordoned the node during its drain"),
            Self::StuckTerminating { pod } => {
                write!(f, "pod {pod} is stuck in Terminating; look at its finalizers and its kubelet")
            }
            Self::EvictedButRunning { pod } => write!(f, "pod {pod} was evicted, but has not stopped"),
            Self::RunningInDeletedNamespace { pod } => {
                write!(f, "pod {pod} is in a namespace that is being deleted, but has not stopped")
            }
            Self::UnusedVolume(volume) => write!(
                f,
                "volume {volume} stays attached although no pod on the node uses it; \
                 delete its VolumeAttachment, or set drain.volumeDetachTimeout to 0s"
            ),
            Self::VolumeNotDetached { volume, timeout } => write!(f, "volume {volume} did not detach within {timeout}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Message::*, *};

    /// After a change of wording, run this with `UPDATE_SNAPSHOTS=1`, and read the diff.
    #[test]
    fn every_message_is_as_in_the_snapshot() {
        let pod = "shop/checkout-7d9f8b6c5-x2k4q";
        let pdb = "checkout";
        let volume = "pvc-5f3a9c1e";
        let refused = RefusedByPdb { pod, pdb, none_is_ready: false };
        let refusal = refused.to_string();
        let alone = format!("it {}", NeedsAnotherNode { pdb });
        let cases = [
            Draining,
            LeavingLoadBalancers(Span::minutes(1)),
            LettingJobFinish { pod, at_most: Span::minutes(30) },
            AwaitingStop { pod },
            AwaitingVolume(volume),
            refused,
            RefusedByPdb { pod, pdb, none_is_ready: true },
            Refused { pod, why: "admission webhook \"guard.example.com\" denied the request" },
            Refused { pod, why: &alone },
            StillRefused(&refusal),
            NeedsAnotherNode { pdb },
            PermitExpired,
            Uncordoned,
            StuckTerminating { pod },
            EvictedButRunning { pod },
            RunningInDeletedNamespace { pod },
            UnusedVolume(volume),
            VolumeNotDetached { volume, timeout: Span::minutes(2) },
        ];

        // Each variant has one arm in `fmt`, so a variant with no case shows here.
        let arms = include_str!("message.rs").lines().filter_map(|line| line.strip_prefix("            Self::"));
        for arm in arms {
            let variant = arm.split([' ', '(']).next().unwrap();
            assert!(cases.iter().any(|case| format!("{case:?}").starts_with(variant)), "add a case for {variant}");
        }

        let messages = cases.map(|case| format!("{case}\n")).concat();
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/drain/messages.txt");
        if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
            std::fs::write(path, &messages).unwrap();
        }
        assert_eq!(std::fs::read_to_string(path).unwrap(), messages);
    }
}
