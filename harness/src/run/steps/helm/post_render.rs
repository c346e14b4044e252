//! Passes a release's render through kustomize, as Flux's post-renderers and helmfile's patches do.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::model::plan::{DEFAULT_KUBERNETES, HelmPlan};
use crate::run::steps::StepContext;
use crate::util::error::{Context, Result};
use crate::util::hex::random_hex;
use crate::util::json::remove_nulls;
use crate::util::text::shell_quote;

/// The file in a plugin's folder that gets kustomize's errors.
pub const ERRORS_FILE: &str = "errors";

/// Returns Helm's flag for the plan's post-renderers, if it has any. Helm 4 runs one only as a plugin.
pub async fn flag(context: &StepContext<'_>, plan: &HelmPlan) -> Result<Option<String>> {
    let kustomizations = &plan.options.post_renderers;
    if kustomizations.is_empty() {
        return Ok(None);
    }
    let tools = context
        .cluster
        .tools
        .source
        .provide(&["kustomize"], DEFAULT_KUBERNETES, &|_| {})
        .await?;
    let name = format!("kustomize-{}", random_hex::<4>());
    let folder = super::command::plugins_folder(context.cluster).join(&name);
    write_plugin(&folder, &name, tools.path("kustomize"), kustomizations)
        .context("writing a post-renderer")?;
    Ok(Some(format!("--post-renderer={name}")))
}

fn write_plugin(
    folder: &Path,
    name: &str,
    kustomize: &Path,
    kustomizations: &[Value],
) -> std::io::Result<()> {
    let quote = |path: &Path| shell_quote(&path.to_string_lossy());
    let mut script = format!(
        "set -e\ncd {}\nexec 2>{ERRORS_FILE}\ncat >rendered.yaml\n",
        quote(folder)
    );
    for (position, kustomization) in kustomizations.iter().enumerate() {
        let mut kustomization = kustomization.clone();
        kustomization["resources"] = json!(["input.yaml"]);
        remove_nulls(&mut kustomization);
        let own_folder = folder.join(position.to_string());
        fs::create_dir_all(&own_folder)?;
        fs::write(
            own_folder.join("kustomization.yaml"),
            kustomization.to_string(),
        )?;
        script += &format!(
            "mv rendered.yaml {position}/input.yaml\n{} build {position} >rendered.yaml\n",
            quote(kustomize)
        );
    }
    let script_path = folder.join("render.sh");
    fs::write(&script_path, script + "cat rendered.yaml\n")?;

    let plugin = json!({
        "apiVersion": "v1",
        "type": "postrenderer/v1",
        "name": name,
        "version": "1.0.0",
        "runtime": "subprocess",
        "runtimeConfig": {"platformCommand": [{"command": "sh", "args": [script_path]}]},
    });
    fs::write(folder.join("plugin.yaml"), plugin.to_string())
}
