//! Expands an ApplicationSet into the Applications that its controller would make.

use serde_json::{Value, json};

use super::template::Templates;
use crate::gitops::objects::{Object, refuse_other_keys, required, required_text};
use crate::gitops::positions::with_positions;
use crate::gitops::{Resolver, Result, refuse};
use crate::util::json::merge;
use crate::util::yaml::{YamlNode, parse_to_json};

const SPEC_KEYS: &str = "generators template templatePatch goTemplate goTemplateOptions syncPolicy strategy \
    preservedFields applyNestedSelectors ignoreApplicationDifferences";

impl Resolver<'_> {
    pub(in crate::gitops) async fn expand_application_set(&mut self, index: usize) -> Result<()> {
        let set = self.units[index].object.clone();
        let spec = required(&set, "spec")?;
        refuse_other_keys(Some(spec), "an ApplicationSet", SPEC_KEYS)?;
        let template = required(spec, "template")?;
        let templates = Templates::new(spec);

        let mut applications = Vec::new();
        for generator in spec.items_at("generators") {
            let parameters = self.generate(generator, &templates, 0).await?;
            let own_template = generator
                .entries()
                .iter()
                .find_map(|(_, settings)| settings.get("template"));
            let mut merged = template.to_json()?;
            if let Some(own) = own_template {
                merge(&mut merged, &without_empty_fields(own.to_json()?));
            }
            let patch = spec.get_text("templatePatch").filter(|_| templates.is_go);
            let both = json!({"application": merged, "patch": patch});

            for mut rendered in self.fill(&both, &parameters, &templates, template).await? {
                let mut application =
                    json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Application"});
                merge(&mut application, &rendered["application"].take());
                for patch in parse_to_json(
                    "templatePatch",
                    rendered["patch"].as_str().unwrap_or_default(),
                )? {
                    if patch.is_object() {
                        merge(&mut application, &patch);
                    }
                }
                let candidates: Vec<&YamlNode> =
                    [template].into_iter().chain(own_template).collect();
                let application = with_positions(application, &candidates, &template.span);
                required_text(&application, "metadata.name")?;
                applications.push(Object::from(application));
            }
        }
        if applications.is_empty() {
            return refuse(
                spec.get("generators").unwrap_or(spec),
                "the generators yield no Application",
            );
        }
        self.add_objects(index, applications);
        Ok(())
    }
}

/// A generator's template has to have every required field, and an empty one overrides nothing.
fn without_empty_fields(mut value: Value) -> Value {
    if let Value::Object(fields) = &mut value {
        for field in fields.values_mut() {
            *field = without_empty_fields(field.take());
        }
        fields.retain(|_, field| *field != "" && *field != json!({}) && !field.is_null());
    }
    value
}
