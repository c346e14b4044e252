//! Reads the live cluster, dump or snapshot that the flags of `check`, `explain` or `capture` name.

use std::collections::BTreeSet;

use super::arguments::Origin;
use crate::cluster::read::{Extent, Reading, Source};
use crate::k8s::objects::Kind;
use crate::model::observation::Observation;
use crate::util::error::CommandError;
use crate::util::yaml::Problem;

impl Origin {
    pub fn source(&self) -> Source {
        if self.from.is_empty() {
            Source::Live {
                kubeconfig: self.kubeconfig.clone(),
                context: self.context.clone(),
            }
        } else {
            Source::Files(self.from.clone())
        }
    }

    /// Reads the cluster. A dump that lacks workloads or one of the `needed` kinds is bad input.
    pub async fn read(
        &self,
        extent: Extent,
        needed: &[Kind],
    ) -> Result<(Reading, Observation), CommandError> {
        let hints = self.hints.load()?;
        let reading = self.source().read(extent, &BTreeSet::new()).await?;
        let observation = reading.observe(&hints, &[]);
        if let Some(gap) = find_gap(&reading, &observation, needed) {
            let command = "kubectl get nodes,ds,deploy,rs,rc,sts,jobs,cronjobs,pods -A -o json";
            return Err(Problem::new(format!("{gap}; use `{command}`")).into());
        }
        Ok((reading, observation))
    }
}

fn find_gap(reading: &Reading, observation: &Observation, needed: &[Kind]) -> Option<String> {
    let source = reading.source_type;
    if let Some(gap) = &reading.gaps.everything {
        return Some(gap.clone());
    }
    if let Some(kind) = needed.iter().find(|kind| reading.gaps.kinds.contains(kind)) {
        return Some(format!("the {source} holds no {}s", kind.name()));
    }
    if observation.workloads.is_empty() && source != "live" {
        return Some(format!("the {source} holds no workloads"));
    }
    None
}
