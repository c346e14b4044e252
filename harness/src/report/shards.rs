//! Identifies the shard that a report covers.
//!
//! `landfall merge` uses the identity to refuse a report that is not what its folder claims, such
//! as a copy of another shard's report or one from a different suite.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::model::plan::Case;
use crate::util::hex::{hex, random_hex};
use crate::util::text::{counted, joined};

// The doc comments on this type are the descriptions in the published schema of `report.json`.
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
    /// Identifies a new run of shard `number` of `count`. `suite` holds the cases of all shards.
    pub fn new<'a>(number: usize, count: usize, suite: impl IntoIterator<Item = &'a Case>) -> Self {
        let lines = suite.into_iter().map(|case| {
            let kubernetes = case.cluster.kubernetes.as_deref().unwrap_or_default();
            format!("{} {kubernetes}", case.title())
        });
        let digest = Sha256::digest(joined(lines, "\n"));
        Self {
            number,
            of: count,
            suite: hex(&digest[..8]),
            run: random_hex::<8>(),
        }
    }

    /// Identifies a new run of all of `cases`, as shard 1 of 1.
    pub fn unsharded<'a>(cases: impl IntoIterator<Item = &'a Case>) -> Self {
        Self::new(1, 1, cases)
    }
}

/// What a report says about its run, and the folder `LEG/NUMBER` in which it was found.
pub struct ShardReport {
    pub leg: String,
    pub number: usize,
    /// The shard that the report says it is. Reports of early releases don't say.
    pub id: Option<ShardId>,
    /// The titles of the variants that the report has results for.
    pub titles: BTreeSet<String>,
    /// The backend that the results ran on. `None` if the report has no result.
    pub backend: Option<String>,
}

impl ShardReport {
    pub fn folder(&self) -> String {
        format!("{}/{}", self.leg, self.number)
    }

    /// Returns the reason why this report can't be the shard that its folder names, if there is
    /// one. `accepted` holds the reports that have passed this check so far.
    pub fn why_misplaced(&self, shard_count: usize, accepted: &[Self]) -> Option<String> {
        if let Some(id) = &self.id {
            if id.of != shard_count {
                return Some(format!(
                    "its report is shard {} of {}, and --shards is {shard_count}",
                    id.number, id.of
                ));
            }
            if id.number != self.number {
                return Some(format!("its report is that of shard {}", id.number));
            }
        }
        accepted.iter().find_map(|other| self.conflict_with(other))
    }

    /// Returns the reason why this report and `other` can't both be right, if there is one.
    fn conflict_with(&self, other: &Self) -> Option<String> {
        let other_folder = other.folder();
        let ids = self.id.as_ref().zip(other.id.as_ref());
        if ids.is_some_and(|(id, other_id)| id.run == other_id.run) {
            return Some(format!("its report is a copy of the one in {other_folder}"));
        }

        // Only the shards of one leg have to agree on the suite and the backend.
        if self.leg != other.leg {
            return None;
        }
        if ids.is_some_and(|(id, other_id)| id.suite != other_id.suite) {
            return Some(format!(
                "its run had other variants, or another --kubernetes, than that of {other_folder}"
            ));
        }
        if let Some(backend) = &self.backend
            && let Some(other_backend) = &other.backend
            && backend != other_backend
        {
            return Some(format!(
                "it ran on {backend}, and {other_folder} on {other_backend}"
            ));
        }

        let repeated = self.titles.intersection(&other.titles).count();
        if repeated > 0 {
            let variants = counted(repeated, "variant");
            return Some(format!("its report repeats {variants} of {other_folder}"));
        }
        None
    }
}
