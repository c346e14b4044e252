//! Reads what is at the path that the user names.

use std::path::Path;

use ignore::gitignore::Gitignore;
use serde_json::json;

use super::charts::{ChartRequest, last_segment};
use super::kustomize::references;
use super::objects::{Object, Role, objects_in, read_documents};
use super::recognition::{
    find_declaring_files, folder_of_kustomization, is_aicr_bundle, is_chart, may_declare_units,
};
use super::unit::{Source, Unit};
use super::{Resolver, Result, describe_folder, helmfile, real_folder, refuse};
use crate::load;
use crate::model::plan::{Action, Chart, HelmPlan, ValuesSource};
use crate::util::error::CommandError;
use crate::util::files::yaml_files;
use crate::util::yaml::{self, Problem, Span, YamlNode};

/// The namespace of a chart that is the entry, unless the step names one.
const DEFAULT_NAMESPACE: &str = "default";

impl Resolver<'_> {
    /// Makes the first unit, which stands for whoever applies the path.
    pub(super) async fn read_entry(&mut self) -> Result<()> {
        let plan = self.plan;
        let name = describe_folder(&plan.path);
        let path = Path::new(&name);
        let mention = YamlNode::from_json(
            json!({}),
            &Span::for_source(&yaml::Source::new(&name, "", "")),
        );
        let mut entry = Unit::new(name.clone(), mention.clone(), None);
        entry.namespace.clone_from(&plan.namespace);
        self.units.push(entry);

        let helmfile = helmfile::find_file(path);
        if helmfile.is_none() && plan.environment.is_some() {
            return Err(Problem::new(format!(
                "an environment is for a helmfile, and {name} is not one"
            ))
            .into());
        }
        let has_values = !plan.values.is_empty() || !plan.set.is_empty();
        if has_values && !is_chart(path) {
            return Err(
                Problem::new(format!("values are for a chart, and {name} is not one")).into(),
            );
        }

        let folder = folder_of_kustomization(path);
        let app_of_apps = path.join("app-of-apps.yaml");
        if let Some(file) = helmfile {
            self.read_helmfile(&file).await?;
        } else if is_chart(path) {
            self.read_entry_chart(path, &mention).await?;
        } else if app_of_apps.is_file() && (plan.is_bundle || is_aicr_bundle(path)) {
            self.add_objects(0, objects_in(read_documents(&app_of_apps)?));
        } else if let Some(document) = references::read(&folder)? {
            self.read_entry_kustomization(&folder, document).await?;
        } else if (plan.is_bundle || load::is_bundle(path)) && find_declaring_files(path).is_empty()
        {
            self.read_helm_bundle(path, &mention).await?;
        } else {
            self.read_entry_files(path).await?;
        }
        self.conclude(0, Ok(()));
        self.put_parents_first();
        Ok(())
    }

    /// A chart is a set of Applications or HelmReleases, or else an ordinary release.
    async fn read_entry_chart(&mut self, path: &Path, mention: &YamlNode) -> Result<()> {
        let chart = self.provide_local_chart(path, mention).await?;
        let release = load::default_release_name(&Chart::Local(path.into()));
        let namespace = self.plan.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE);
        let mut plan = chart.into_plan(&release, namespace, mention)?;
        plan.values = self
            .plan
            .values
            .iter()
            .cloned()
            .map(ValuesSource::Read)
            .collect();
        plan.set.clone_from(&self.plan.set);

        let is_parent =
            matches!(&plan.chart, Some(Chart::Local(folder)) if may_declare_units(folder));
        if is_parent {
            let rendered = self.render(&plan, path, mention).await?;
            let objects = rendered.map_err(|message| {
                Problem::new(format!("Helm can't render {}: {message}", path.display()))
            })?;
            if objects
                .iter()
                .any(|object| Role::of(&object.node).is_unit())
            {
                self.units[0].namespace = Some(plan.namespace);
                self.add_objects(0, objects);
                return Ok(());
            }
        }
        self.add_release(&plan.id(), mention, vec![Action::Helm(plan)]);
        Ok(())
    }

    async fn read_entry_kustomization(&mut self, folder: &Path, document: YamlNode) -> Result<()> {
        let built = self.kustomize(0, folder, document).await?;
        let objects = self.substitute_given_vars(&built)?;

        // Flux's own Kustomization builds the folder that holds it, with its patches and variables.
        let real = real_folder(folder)?;
        let builds_entry = |object: &&Object| {
            let path = self.join_in_repository(
                &self.root,
                object.node.text_at("spec.path").unwrap_or_default(),
            );
            Role::of(&object.node) == Role::Kustomization
                && real_folder(&path).is_ok_and(|own| own == real)
        };
        match objects.iter().find(builds_entry).cloned() {
            Some(own) => {
                // The variables of that Kustomization are among what it builds.
                let configs = objects
                    .into_iter()
                    .filter(|object| super::flux::is_config(&object.node));
                self.units[0].sources.push(Source::Known(configs.collect()));
                self.add_child(0, own);
            }
            None => self.add_objects(0, objects),
        }
        Ok(())
    }

    /// Reads a file or a folder that has no kustomization.
    async fn read_entry_files(&mut self, path: &Path) -> Result<()> {
        let mut objects = Vec::new();
        for file in find_declaring_files(path) {
            objects.extend(objects_in(read_documents(&file)?));
        }
        let is_flux = |object: &Object| {
            matches!(
                Role::of(&object.node),
                Role::Kustomization | Role::HelmRelease
            )
        };
        if objects.iter().any(is_flux) {
            let (folder, document) = super::flux::generate_kustomization(
                path,
                &self.units[0].object,
                &Gitignore::empty(),
            )?;
            return self.read_entry_kustomization(&folder, document).await;
        }

        // Only an Application can say how a chart or a kustomization below the path is built.
        let is_source = |folder: &Path| is_chart(folder) || references::find_file(folder).is_some();
        let files = if path.is_file() {
            vec![path.into()]
        } else {
            yaml_files(path, is_source).map_err(Problem::new)?
        };
        objects.retain(|object| Role::of(&object.node).is_unit());
        for file in files {
            let documents = match read_documents(&file) {
                // The file may be no manifest, or one that is left out.
                Err(CommandError::BadInput(mut problems))
                    if problems.first().is_some_and(|own| own.span.is_some()) =>
                {
                    let problem = problems.remove(0);
                    let node = problem
                        .span
                        .as_ref()
                        .map(|span| YamlNode::from_json(json!({}), span));
                    objects.extend(node.map(|node| Object {
                        node,
                        problem: Some(problem),
                    }));
                    continue;
                }
                documents => documents?,
            };
            let others = objects_in(documents).into_iter();
            objects.extend(others.filter(|object| !Role::of(&object.node).is_unit()));
        }
        self.add_objects(0, objects);
        Ok(())
    }

    /// Reads an AICR bundle whose scripts would run Helm.
    async fn read_helm_bundle(&mut self, path: &Path, mention: &YamlNode) -> Result<()> {
        for (position, mut action) in load::read_helm_bundle(path)?.into_iter().enumerate() {
            let Action::Helm(plan) = &mut action else {
                let mut unit = Unit::new(
                    format!("manifests {}", position + 1),
                    mention.clone(),
                    Some(0),
                );
                if let Action::Apply(manifests) | Action::TryApply(manifests) = &action {
                    unit.names.extend(manifests.namespace.clone());
                }
                unit.actions.push(action);
                self.units.push(unit);
                continue;
            };
            if self.is_named(&plan.release) {
                self.use_local_chart(plan, mention).await?;
            }
            self.add_release(&plan.id(), mention, vec![action]);
        }
        Ok(())
    }

    async fn use_local_chart(&mut self, plan: &mut HelmPlan, mention: &YamlNode) -> Result<()> {
        let Some(
            chart @ Chart::Remote {
                reference, version, ..
            },
        ) = &plan.chart
        else {
            return Ok(());
        };
        let request = ChartRequest {
            name: last_segment(reference),
            version: version.as_deref(),
            origin: Ok(chart.clone()),
            mention,
        };
        let folder = self.provide_chart(request).await?;
        plan.chart = Some(Chart::Local(folder.path));
        plan.options.operator_version = folder.operator_version;
        Ok(())
    }

    /// Adds a release below the entry, and returns its index. `id` is `namespace/name`.
    pub(super) fn add_release(
        &mut self,
        id: &str,
        mention: &YamlNode,
        actions: Vec<Action>,
    ) -> usize {
        let mut unit = Unit::new(format!("release {id}"), mention.clone(), Some(0));
        unit.names.push(last_segment(id).into());
        unit.actions = actions;
        self.units.push(unit);
        self.units.len() - 1
    }

    /// Refuses an entry that would install nothing.
    pub(super) fn refuse_empty_entry<T>(&self) -> Result<T> {
        let name = &self.units[0].name;
        match self.units.get(1) {
            Some(first) => refuse(&first.object, format!("{name} installs nothing")),
            None => Err(Problem::new(format!(
                "{name} has no Application, Kustomization, release or manifest"
            ))
            .into()),
        }
    }
}
