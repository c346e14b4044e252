//! Recognises each path that the user names, and builds the step that installs it.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::paths::{relative_path, relative_paths};
use crate::cli::arguments::StackOptions;
use crate::gitops;
use crate::load;
use crate::util::text::shell_quote;
use crate::util::yaml::Problem;

/// The namespace of a chart if `--namespace` is not given. Some charts refuse `default`.
const DEFAULT_CHART_NAMESPACE: &str = "gpu-operator";

/// What `try` installs, or one side of a `diff`.
#[derive(Clone)]
pub struct Stack<'a> {
    pub options: &'a StackOptions,
    pub paths: Vec<String>,
    pub values: Vec<PathBuf>,
    pub version: Option<String>,
    pub root: Option<PathBuf>,
    /// The name and the path of each `--chart`.
    pub charts: Vec<(String, PathBuf)>,
    /// Whether Landfall fetches the subcharts that a chart lacks, because the user could not.
    pub builds_dependencies: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Chart,
    /// What only a `gitops` step can install, or what the flags of that step are given for.
    Repository,
    Bundle,
    Kustomization,
    Manifests,
}

impl<'a> Stack<'a> {
    pub fn new(options: &'a StackOptions, paths: &[String]) -> Self {
        Self {
            options,
            paths: paths.into(),
            values: options.values.clone(),
            version: options.version.clone(),
            root: options.root.clone(),
            charts: options
                .chart
                .iter()
                .map(|(name, path)| (name.clone(), path.into()))
                .collect(),
            builds_dependencies: false,
        }
    }

    /// Returns the step for `--before`, if it is given, and then one step for each path.
    pub(super) fn steps(&self, folder: Option<&Path>) -> Result<Vec<Value>, Problem> {
        let forms = self
            .paths
            .iter()
            .map(|path| self.form_of(path))
            .collect::<Result<Vec<_>, _>>()?;
        self.refuse_unused_flags(&forms)?;

        let mut steps = Vec::new();
        if !self.options.before.is_empty() {
            let namespace = self.namespace_for(forms[0]);
            steps.push(json!({"apply": {"files": relative_paths(folder, &self.options.before), "namespace": namespace}}));
        }
        for (path, form) in self.paths.iter().zip(forms) {
            steps.push(self.step(path, form, folder));
        }
        Ok(steps)
    }

    /// A repository says for itself where the operator goes.
    pub(super) fn operator_namespace(&self) -> Option<&String> {
        let is_repository = |path: &String| {
            self.form_of(path)
                .is_ok_and(|form| form == Form::Repository)
        };
        self.options
            .namespace
            .as_ref()
            .filter(|_| !self.paths.iter().any(is_repository))
    }

    fn form_of(&self, name: &str) -> Result<Form, Problem> {
        let path = Path::new(name);
        let is_only_path = self.paths.len() == 1;
        let is_in_repo = self.options.repo.is_some() && (is_only_path || !path.exists());
        if is_in_repo || name.contains("://") || name.ends_with(".tgz") {
            return Ok(Form::Chart);
        }
        if !path.exists() {
            return Err(Problem::new(format!(
                "there is no chart, bundle, kustomization or manifest at {name}"
            )));
        }
        if gitops::is_gitops(path) {
            return Ok(Form::Repository);
        }
        if is_chart_folder(name) {
            return self.form_of_chart(name);
        }
        Ok(match load::is_bundle(path) {
            true if self.charts.is_empty() && self.options.only.is_empty() => Form::Bundle,
            true => Form::Repository,
            false
                if load::KUSTOMIZATIONS
                    .iter()
                    .any(|own| path.join(own).is_file() || path.ends_with(own)) =>
            {
                Form::Kustomization
            }
            false => Form::Manifests,
        })
    }

    /// A chart from Git often lacks its subcharts. Building them would change the user's folder.
    fn form_of_chart(&self, name: &str) -> Result<Form, Problem> {
        let missing = load::find_missing_subcharts(Path::new(name));
        if missing.is_empty() {
            Ok(Form::Chart)
        } else if self.builds_dependencies || !self.charts.is_empty() {
            Ok(Form::Repository)
        } else {
            Err(Problem::new(format!(
                "the chart depends on {}, which its charts folder lacks; run: helm dependency build {}",
                missing.join(" and "),
                shell_quote(name)
            )))
        }
    }

    fn refuse_unused_flags(&self, forms: &[Form]) -> Result<(), Problem> {
        let options = self.options;
        let paths = self.paths.iter().zip(forms);
        let charts = paths
            .filter(|(path, form)| **form == Form::Chart || is_chart_folder(path))
            .count();
        let has_chart_flags =
            !self.values.is_empty() || !options.set.is_empty() || self.version.is_some();
        let has_repository_flags = self.root.is_some()
            || !options.only.is_empty()
            || !options.var.is_empty()
            || options.environment.is_some();

        let names = self.paths.join(" or ");
        let message = match charts {
            0 if has_chart_flags => format!("--values, --set and --version are for a chart, and {names} is not one"),
            2.. if has_chart_flags => "--values, --set and --version are for one chart, and there are several; --save writes a scenario that can give each its own".into(),
            _ if has_repository_flags && !forms.contains(&Form::Repository) => {
                format!("--root, --only, --var and --environment are for Argo CD, Flux, helmfile or kustomize with charts, and {names} is none of those")
            }
            _ => return Ok(()),
        };
        Err(Problem::new(message))
    }

    /// Returns the namespace to install into. `None` leaves it to the manifests.
    fn namespace_for(&self, form: Form) -> Option<&str> {
        let default = (form == Form::Chart).then_some(DEFAULT_CHART_NAMESPACE);
        self.options.namespace.as_deref().or(default)
    }

    fn step(&self, name: &str, form: Form, folder: Option<&Path>) -> Value {
        let options = self.options;
        let source = relative_path(folder, Path::new(name));
        let namespace = self.namespace_for(form);
        match form {
            Form::Chart => {
                let is_local =
                    Path::new(name).exists() && (options.repo.is_none() || self.paths.len() > 1);
                json!({"helm": {
                    "chart": if is_local { &source } else { name },
                    "repo": options.repo.as_ref().filter(|_| !is_local),
                    "version": self.version,
                    "namespace": namespace,
                    "values": relative_paths(folder, &self.values),
                    "set": options.set,
                }})
            }
            Form::Repository => json!({"gitops": self.repository_fields(name, folder)}),
            Form::Bundle => json!({"bundle": source}),
            Form::Kustomization => json!({"apply": {"kustomize": source, "namespace": namespace}}),
            Form::Manifests => json!({"apply": {"files": source, "namespace": namespace}}),
        }
    }

    fn repository_fields(&self, name: &str, folder: Option<&Path>) -> Value {
        let options = self.options;
        let path = Path::new(name);
        let is_chart = is_chart_folder(name);
        let charts: Map<String, Value> = self
            .charts
            .iter()
            .map(|(name, path)| (name.clone(), relative_path(folder, path).into()))
            .collect();
        let vars: Map<String, Value> = options
            .var
            .iter()
            .map(|(name, value)| (name.clone(), value.as_str().into()))
            .collect();
        let mut fields = json!({
            "path": relative_path(folder, path),
            "root": self.root.as_ref().map(|root| relative_path(folder, root)),
            "charts": charts,
            "only": options.only,
            "vars": vars,
            "environment": options.environment.as_ref().filter(|_| self.paths.len() == 1 || gitops::is_helmfile(path)),
            "namespace": self.namespace_for(if is_chart && !gitops::is_gitops(path) { Form::Chart } else { Form::Repository }),
            "values": is_chart.then(|| relative_paths(folder, &self.values)),
            "set": is_chart.then_some(&options.set),
        });
        if let Value::Object(fields) = &mut fields {
            fields.retain(|_, value| crate::util::json::is_truthy(value));
        }
        fields
    }
}

fn is_chart_folder(name: &str) -> bool {
    Path::new(name).join("Chart.yaml").is_file()
}
