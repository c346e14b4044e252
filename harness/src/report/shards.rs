//! Says in each report which shard it is, and finds the reports of a lane that are not what their folders claim.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::model::plan::Case;
use crate::util::hex::{hex, random_hex};
use crate::util::text::counted;

/// Which part of a suite a run was. A run without `--shard` is shard 1 of 1.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "shard")]
pub struct ShardId {
    /// The I of `--shard I/N`, counted from 1.
    pub number: usize,
    /// The N of `--shard I/N`.
    pub of: usize,
    /// A digest of the names and Kubernetes versions of the variants that all N shards share.
    pub suite: String,
    /// Random, so that a copy of a report is not taken for another run.
    pub run: String,
}

impl ShardId {
    pub fn new<'a>(number: usize, of: usize, all: impl IntoIterator<Item = &'a Case>) -> Self {
        let line = |case: &Case| {
            format!(
                "{} {}",
                case.title(),
                case.cluster.kubernetes.as_deref().unwrap_or_default()
            )
        };
        let digest = Sha256::digest(crate::util::text::joined(all.into_iter().map(line), "\n"));
        Self {
            number,
            of,
            suite: hex(&digest[..8]),
            run: random_hex::<8>(),
        }
    }

    pub fn whole<'a>(cases: impl IntoIterator<Item = &'a Case>) -> Self {
        Self::new(1, 1, cases)
    }
}

/// A report, and the folder `LEG/NUMBER` in which it was found.
pub struct Found {
    pub leg: String,
    pub number: usize,
    /// None in a report from before there was such a field.
    pub id: Option<ShardId>,
    /// Of the variants that it has results for.
    pub titles: BTreeSet<String>,
    /// None if it has no result.
    pub backend: Option<String>,
}

impl Found {
    pub fn folder(&self) -> String {
        format!("{}/{}", self.leg, self.number)
    }

    /// Why it can't be the shard that its folder says, of `shards`, given the reports that were accepted before it.
    pub fn why_misplaced(&self, shards: usize, accepted: &[Self]) -> Option<String> {
        if let Some(ShardId { number, of, .. }) = self.id {
            if of != shards {
                return Some(format!(
                    "its report is shard {number} of {of}, and --shards is {shards}"
                ));
            } else if number != self.number {
                return Some(format!("its report is that of shard {number}"));
            }
        }
        accepted.iter().find_map(|other| self.conflict_with(other))
    }

    fn conflict_with(&self, other: &Self) -> Option<String> {
        let ids = self.id.as_ref().zip(other.id.as_ref());
        let folder = other.folder();
        if ids.is_some_and(|(id, other_id)| id.run == other_id.run) {
            return Some(format!("its report is a copy of the one in {folder}"));
        } else if self.leg != other.leg {
            return None;
        } else if ids.is_some_and(|(id, other_id)| id.suite != other_id.suite) {
            return Some(format!(
                "its run had other variants, or another --kubernetes, than that of {folder}"
            ));
        }
        if let Some((backend, expected)) = self.backend.as_ref().zip(other.backend.as_ref())
            && backend != expected
        {
            return Some(format!("it ran on {backend}, and {folder} on {expected}"));
        }
        let repeated = self.titles.intersection(&other.titles).count();
        (repeated > 0).then(|| {
            format!(
                "its report repeats {} of {folder}",
                counted(repeated, "variant")
            )
        })
    }
}
