//! Expands an ApplicationSet into the Applications that its controller would make.

use serde_json::{Value, json};

use super::template::Templates;
use crate::gitops::objects::{Object, name_of, refuse_other_keys, required, required_text};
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
            if !merged.is_object() {
                return refuse(own_template.unwrap_or(template), "a `template` is a map");
            }
            let patch = spec.get_text("templatePatch").filter(|_| templates.is_go);
            let both = json!({"application": merged, "patch": patch});

            let filled = self.fill(&both, &parameters, &templates, template).await?;
            for (mut rendered, parameters) in filled.into_iter().zip(&parameters) {
                // A merge would drop the nulls by which values remove a chart's defaults.
                let mut application = rendered["application"].take();
                application["apiVersion"] = "argoproj.io/v1alpha1".into();
                application["kind"] = "Application".into();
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
                let problem = templates.find_unfilled(&application, spec, parameters);
                // One Application can be left out, unless it has no name or takes the others with it.
                let mut options = spec.items_at("goTemplateOptions").iter();
                let is_fatal = name_of(&application).contains("{{")
                    || options.any(|own| own.text() == Some("missingkey=error"));
                match problem {
                    Some(problem) if is_fatal => return Err(problem.into()),
                    problem => applications.push(Object {
                        node: application,
                        problem,
                    }),
                }
            }
        }
        if applications.is_empty() {
            let name = &self.units[index].name;
            self.assumptions.push(format!(
                "{name} makes no Application, as its generators yield nothing here"
            ));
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
