//! The `expect` step: settle, gather what the checks need, and have them judged.

use super::Stage;
use crate::fault::Result;
use crate::judge;
use crate::observe::{Observation, live};
use crate::plan::{Action, Check, Rule};

impl Stage<'_> {
    pub(super) async fn expect(&mut self, checks: &[Check]) -> Result<()> {
        let mut observation = self.settle().await?;
        self.probe_allocations(checks, &mut observation).await?;
        self.record.failures = judge::failures(&observation, checks);
        let last_expect = self.case.steps.iter().rev().find_map(|step| match &step.action {
            Action::Expect(checks) => Some(checks.as_slice()),
            _ => None,
        });
        self.unused_stand_ins.retain(|stand_in| judge::unused_stand_in(&observation, stand_in).is_some());
        if last_expect.is_some_and(|last| std::ptr::eq(last, checks)) {
            let unused =
                self.unused_stand_ins.iter().filter_map(|stand_in| judge::unused_stand_in(&observation, stand_in));
            self.record.failures.extend(unused);
        }
        self.record.observation = observation;
        Ok(())
    }

    /// The probes come after the observation, so that no check sees them.
    async fn probe_allocations(&mut self, checks: &[Check], observation: &mut Observation) -> Result<()> {
        for check in checks {
            let Rule::Allocates { resource, nodes } = &check.rule else { continue };
            let names: Vec<String> =
                observation.nodes_in(nodes).iter().flatten().map(|node| node.metadata.name.clone()).collect();
            let awaited = format!("the pods that ask for {resource}");
            let outcomes = self.within(&awaited, live::allocations(&self.cluster.mirror, resource, &names)).await?;
            observation.allocations.extend(names.into_iter().map(|name| (resource.clone(), name)).zip(outcomes));
            self.is_stirred = true;
        }
        Ok(())
    }
}
