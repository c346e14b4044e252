//! Turns a HelmRelease into the Helm release that Flux would install.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{all_patches, read_dependencies};
use crate::gitops::objects::{Role, name_of, namespace_of, refuse_other_keys, required};
use crate::gitops::unit::Unit;
use crate::gitops::{Resolver, Result, refuse};
use crate::model::plan::{Action, HelmOptions, ValuesSource};
use crate::util::hex::hex;
use crate::util::yaml::YamlNode;

const RELEASE_KEYS: &str = "chart chartRef releaseName targetNamespace storageNamespace values valuesFrom postRenderers \
    dependsOn suspend install upgrade rollback uninstall test interval timeout maxHistory serviceAccountName \
    persistentClient driftDetection commonMetadata healthCheckExprs waitStrategy postRenderStrategy";
const MAX_NAME_LENGTH: usize = 53;
const KEPT_NAME_LENGTH: usize = 40;

/// Returns the name of a HelmRelease's release.
pub fn release_name(release: &YamlNode) -> String {
    let name = match (
        release.text_at("spec.releaseName"),
        release.text_at("spec.targetNamespace"),
    ) {
        (Some(name), _) => name.into(),
        (None, Some(namespace)) => format!("{namespace}-{}", name_of(release)),
        (None, None) => name_of(release).to_owned(),
    };
    match name.get(..KEPT_NAME_LENGTH) {
        Some(start) if name.len() > MAX_NAME_LENGTH => {
            format!("{start}-{}", hex(&Sha256::digest(&name)[..6]))
        }
        _ => name,
    }
}

/// Returns the namespace that a HelmRelease is in, unless its install fails without that anyway.
pub fn unchecked_namespace(unit: &Unit) -> Option<String> {
    let own = namespace_of(&unit.object).filter(|_| unit.role() == Role::HelmRelease)?;
    let is_checked = unit.namespace.as_deref() == Some(own)
        && !unit.object.is_true_at("spec.install.createNamespace");
    (!is_checked).then(|| own.into())
}

impl Resolver<'_> {
    /// Reads a HelmRelease, once every object that it could refer to is known.
    pub(in crate::gitops) async fn read_release(&mut self, index: usize) -> Result<()> {
        let release = self.units[index].object.clone();
        let spec = required(&release, "spec")?;
        refuse_other_keys(Some(spec), "a HelmRelease", RELEASE_KEYS)?;
        self.units[index].needs = read_dependencies(&release)?;

        let at_entry = self
            .plan
            .namespace
            .as_deref()
            .filter(|_| self.units[index].parent == Some(0));
        let Some(namespace) = spec
            .text_at("targetNamespace")
            .or(namespace_of(&release))
            .or(at_entry)
        else {
            return refuse(
                &release,
                "the HelmRelease has no namespace; name the path whose Kustomization gives it one, or give --namespace or `namespace`",
            );
        };
        let values = self.read_release_values(&release)?;
        let chart = self.provide_release_chart(index, &release).await?;

        let mut plan = chart.into_plan(&release_name(&release), namespace, &release)?;
        let mut texts = spec.descendants().filter_map(YamlNode::text);
        if texts.any(|text| text.contains("${")) && !self.has_post_build(index) {
            let name = &self.units[index].name;
            self.assumptions.push(format!(
                "nothing above the path substitutes the ${{…}} in {name}; --var or `vars` would"
            ));
        }
        plan.values.push(ValuesSource::Read(values));
        plan.options = HelmOptions {
            namespace_advice: (!spec.is_true_at("install.createNamespace"))
                .then_some("Add its Namespace to the repository, or set install.createNamespace."),
            skips_crds: spec.text_at("install.crds") == Some("Skip")
                || spec.is_true_at("install.skipCRDs"),
            upgrades_crds: spec.text_at("upgrade.crds") == Some("CreateReplace"),
            skips_hooks: spec.is_true_at("install.disableHooks"),
            skips_schema_validation: spec.is_true_at("install.disableSchemaValidation"),
            upgrade_skips_hooks: Some(spec.is_true_at("upgrade.disableHooks")),
            upgrade_skips_schema_validation: Some(
                spec.is_true_at("upgrade.disableSchemaValidation"),
            ),
            reuses_values: spec.is_true_at("upgrade.preserveValues"),
            post_renderers: read_post_renderers(spec)?,
            ..plan.options
        };
        let unit = &mut self.units[index];
        unit.namespace = Some(plan.namespace.clone());
        unit.actions.push(Action::Helm(plan));
        Ok(())
    }

    fn has_post_build(&self, index: usize) -> bool {
        let parent = self.units[index].parent;
        parent.is_some_and(|parent| self.units[parent].object.at("spec.postBuild").is_some())
    }
}

fn read_post_renderers(spec: &YamlNode) -> Result<Vec<Value>> {
    let mut kustomizations = Vec::new();
    for renderer in spec.items_at("postRenderers") {
        refuse_other_keys(Some(renderer), "a post-renderer", "kustomize")?;
        let kustomize = required(renderer, "kustomize")?;
        refuse_other_keys(
            Some(kustomize),
            "a post-renderer",
            "patches images patchesStrategicMerge patchesJson6902",
        )?;
        let images = kustomize.get("images").map(YamlNode::to_json).transpose()?;
        kustomizations.push(json!({"patches": all_patches(kustomize)?, "images": images}));
    }
    if let Some(labels) = spec.at("commonMetadata.labels") {
        kustomizations.push(json!({"labels": [{"pairs": labels.to_json()?}]}));
    }
    Ok(kustomizations)
}
