//! Gathers the objects that an `apply` or `delete` step names, and finds their API paths.

use std::path::Path;
use std::sync::Arc;

use crate::cluster::client::discovery::Resource;
use crate::k8s::manifest::Manifest;
use crate::k8s::paths::escape_segment;
use crate::load;
use crate::model::plan::Manifests;
use crate::run::steps::{StepContext, StepError, StepResult};
use crate::util::error::{Context, Result};
use crate::util::hex::random_hex;
use crate::util::process;

/// An object, and where the API server keeps it.
pub struct Located<'m> {
    pub manifest: &'m Manifest,
    pub resource: Resource,
    pub namespace: &'m str,
}

impl Located<'_> {
    pub fn path(&self) -> String {
        format!(
            "{}/{}",
            self.resource.collection_path(self.namespace),
            escape_segment(self.manifest.name())
        )
    }
}

/// Returns `None` if the cluster does not serve the object's kind.
pub async fn locate<'m>(
    context: &StepContext<'_>,
    manifest: &'m Manifest,
    default_namespace: Option<&'m str>,
) -> Result<Option<Located<'m>>> {
    let resource = context
        .discovery
        .find(context.api(), manifest.api_version(), manifest.kind())
        .await?;
    let namespace = manifest
        .namespace()
        .or(default_namespace)
        .unwrap_or("default");
    Ok(resource.map(|resource| Located {
        manifest,
        resource,
        namespace,
    }))
}

/// Returns the step's objects, including those that can be read or built only now.
pub async fn gather(
    context: &mut StepContext<'_>,
    manifests: &Manifests,
) -> StepResult<Vec<Arc<Manifest>>> {
    let mut built_files = Vec::new();
    for folder in &manifests.kustomizations {
        built_files.push(kustomize(context, folder).await?);
    }
    let generated = load::read_generated(manifests, &built_files)?;
    let objects = [&manifests.objects[..], &generated].concat();
    for object in &objects {
        context.record.secrets.record_object(&object.body);
    }
    Ok(objects)
}

/// Builds a kustomization, and returns the path of the result.
async fn kustomize(context: &StepContext<'_>, folder: &Path) -> StepResult<String> {
    let cluster = context.cluster;
    let file = cluster
        .case_folder()
        .join(format!("kustomized-{}.yaml", random_hex::<4>()));
    let command = duct::cmd!(
        cluster.tools.path("kubectl"),
        "kustomize",
        folder,
        "--output",
        &file
    );
    let building = async { process::output(command).await.context("running kubectl") };
    let output = context.within("kustomize to end", building).await?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        return Err(StepError::rejected(format!("kustomize: {}", stderr.trim())));
    }
    Ok(file.display().to_string())
}
