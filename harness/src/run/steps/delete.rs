//! The `delete` step.

use serde_json::json;

use super::StepContext;
use super::prepare::Tier;
use crate::cluster::client::api::if_found;
use crate::k8s::objects::{Kind, Object};
use crate::model::judge::Finding;
use crate::model::observation::{Observation, Unmatched};
use crate::model::plan::{Deletion, Reason};
use crate::util::error::Result;

impl StepContext<'_> {
    pub(super) async fn delete(&mut self, deletion: &Deletion) -> Result<Vec<Finding>> {
        let mut paths = match named_paths(&self.cluster.cache.list_fresh().await?, deletion) {
            Ok(paths) => paths,
            Err(unmatched) => return Ok(Finding::of_unmatched(unmatched)),
        };
        let mut objects = match self.objects_of(&deletion.manifests).await? {
            Ok(objects) => objects,
            Err(findings) => return Ok(findings),
        };
        objects.sort_by_key(|object| std::cmp::Reverse(Tier::of(object)));
        let (api, mut findings) = (&self.cluster.cache.api, vec![]);
        for object in &objects {
            match self
                .locate(object, deletion.manifests.namespace.as_deref())
                .await?
            {
                Ok(located) if if_found(api.read(&located.path()).await)?.is_some() => {
                    paths.push(located.path())
                }
                _ => {
                    let reason = if object.workload_kind().is_some() {
                        Reason::NoSuchWorkload
                    } else {
                        Reason::ApplyRejected
                    };
                    findings.push(Finding::new(
                        reason,
                        format!(
                            "there is no {} to delete ({})",
                            object.title(),
                            object.origin
                        ),
                    ));
                }
            }
        }
        let mut doomed = vec![];
        for path in paths {
            let Some(Object { metadata }) = if_found(api.get(&path).await)? else {
                continue;
            };
            match if_found(
                api.delete(&path, &json!({"propagationPolicy": "Background"}))
                    .await,
            ) {
                Ok(_) => doomed.push((path, metadata)),
                Err(error) => findings.push(Finding::new(
                    Reason::ApplyRejected,
                    error.refusal().map(String::from).ok_or(error)?,
                )),
            }
        }
        for (path, meta) in doomed {
            if let Some(finalizer) = meta.foreign_finalizer() {
                self.record.warnings.push(format!(
                    "{} is deleted, but stays until its finalizer {finalizer} is removed",
                    meta.name
                ));
                continue;
            }
            let is_gone = async || {
                Ok(if_found(api.get::<Object>(&path).await)?
                    .is_none_or(|now| now.metadata.uid != meta.uid))
            };
            self.poll(&format!("{} to be deleted", meta.name), is_gone)
                .await?;
        }
        Ok(findings)
    }
}

fn named_paths(
    observation: &Observation,
    deletion: &Deletion,
) -> Result<Vec<String>, Vec<Unmatched>> {
    let mut paths = vec![];
    if let Some(set) = &deletion.workloads {
        paths.extend(
            observation
                .workloads_in(set)?
                .iter()
                .map(|workload| workload.kind.path(&workload.meta)),
        );
    }
    if let Some(set) = &deletion.pods_of {
        paths.extend(
            observation
                .workloads_in(set)?
                .iter()
                .flat_map(|workload| &workload.pods)
                .map(|pod| Kind::Pod.path(&pod.metadata)),
        );
    }
    Ok(paths)
}
