//! The generators of an ApplicationSet that need nothing but the repository's files.

use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use serde_json::{Value, json};
use walkdir::WalkDir;

use super::clusters::{normalize, read_selector};
use super::template::{Templates, flatten};
use crate::gitops::objects::{read_documents, refuse_other_keys, required_text};
use crate::gitops::positions::{embedded_documents, with_positions};
use crate::gitops::{MAX_UNITS, Resolver, Result, refuse};
use crate::util::json::merge;
use crate::util::yaml::YamlNode;

/// Argo CD allows a matrix or a merge inside another, and no more.
const MAX_DEPTH: usize = 2;

impl Resolver<'_> {
    /// Returns the parameters of each Application that a generator yields.
    pub(super) async fn generate(
        &mut self,
        generator: &YamlNode,
        templates: &Templates,
        depth: usize,
    ) -> Result<Vec<Value>> {
        let mut entries = generator.entries().iter();
        let Some((key, settings)) = entries.find(|(key, _)| key.text() != Some("selector")) else {
            return refuse(generator, "the generator is empty");
        };
        let mut parameters = match key.text().unwrap_or_default() {
            "matrix" | "merge" if depth >= MAX_DEPTH => {
                return refuse(key, "generators are nested too deeply");
            }
            "list" => read_list(settings)?,
            "git" => self.read_git(settings, templates.is_go)?,
            "clusters" => self.read_clusters(settings)?,
            "matrix" => Box::pin(self.multiply(settings, templates, depth + 1)).await?,
            "merge" => Box::pin(self.merge_generators(settings, templates, depth + 1)).await?,
            other => {
                return refuse(
                    key,
                    format!(
                        "the generator `{other}` is not supported, because files can't expand it"
                    ),
                );
            }
        };

        if let Some(values) = settings.get("values") {
            let filled = self
                .fill(&values.to_json()?, &parameters, templates, values)
                .await?;
            for (own, values) in parameters.iter_mut().zip(filled) {
                merge(own, &json!({"values": values}));
            }
        }
        if let Some(field) = generator.get("selector") {
            let selector = read_selector(field)?;
            parameters.retain(|own| selector.matches(&flatten(own)));
        }
        Ok(parameters)
    }

    fn read_git(&self, settings: &YamlNode, is_go: bool) -> Result<Vec<Value>> {
        let keys = "repoURL revision directories files pathParamPrefix values template requeueAfterSeconds";
        refuse_other_keys(Some(settings), "the generator `git`", keys)?;
        let with_prefix = |path: Value| match settings.text_at("pathParamPrefix") {
            Some(prefix) => json!({prefix: path}),
            None => path,
        };

        let mut parameters = Vec::new();
        for folder in self.find_paths(settings.items_at("directories"), true)? {
            parameters.push(with_prefix(path_parameters(&folder, None, is_go)));
        }
        for file in self.find_paths(settings.items_at("files"), false)? {
            let path = path_parameters(
                file.parent().unwrap_or(&file),
                file.file_name().and_then(|own| own.to_str()),
                is_go,
            );
            let documents = read_documents(&self.root.join(&file))?;
            let contents: Vec<&YamlNode> =
                documents.iter().take(1).flat_map(YamlNode::items).collect();
            if contents.is_empty() {
                parameters.push(with_prefix(path.clone()));
            }
            for content in contents {
                let mut own = content.to_json()?;
                merge(&mut own, &with_prefix(path.clone()));
                parameters.push(own);
            }
        }
        Ok(parameters)
    }

    /// Lists the folders or files that the rules include and none excludes, from the root.
    fn find_paths(&self, rules: &[YamlNode], wants_folders: bool) -> Result<Vec<PathBuf>> {
        let mut patterns = Vec::new();
        for rule in rules {
            let text = required_text(rule, "path")?;
            // Files are matched as by `git ls-files`, for which `*` crosses folders.
            let text = if wants_folders {
                text.replace("**", "*")
            } else {
                text.into()
            };
            let pattern = Pattern::new(&text).or_else(|_| Pattern::new(&text.replace("**", "*")));
            let pattern = pattern.or_else(|error| {
                refuse(rule, format!("this is not a valid glob: {}", error.msg))
            })?;
            patterns.push((pattern, rule.is_true_at("exclude")));
        }
        if patterns.is_empty() {
            return Ok(Vec::new());
        }

        let options = MatchOptions {
            require_literal_separator: wants_folders,
            ..MatchOptions::new()
        };
        let is_hidden_folder = |entry: &walkdir::DirEntry| {
            entry.file_type().is_dir() && entry.file_name().as_encoded_bytes().starts_with(b".")
        };
        let entries = WalkDir::new(&self.root)
            .min_depth(1)
            .sort_by_file_name()
            .into_iter();
        let mut paths = Vec::new();
        for entry in entries
            .filter_entry(|entry| !is_hidden_folder(entry))
            .flatten()
        {
            let path = entry
                .path()
                .strip_prefix(&self.root)
                .unwrap_or(entry.path());
            let mut matching = patterns
                .iter()
                .filter(|(pattern, _)| pattern.matches_path_with(path, options))
                .peekable();
            if entry.file_type().is_dir() == wants_folders
                && matching.peek().is_some()
                && matching.all(|(_, excludes)| !excludes)
            {
                paths.push(path.into());
            }
        }
        Ok(paths)
    }

    /// The `matrix` generator. Its second generator may use the parameters of its first.
    async fn multiply(
        &mut self,
        settings: &YamlNode,
        templates: &Templates,
        depth: usize,
    ) -> Result<Vec<Value>> {
        let [first, second] = settings.items_at("generators") else {
            return refuse(settings, "a matrix has exactly two generators");
        };
        let rows = self.generate(first, templates, depth).await?;
        // The second's own `values` are filled in when it has its own parameters too.
        let mut unfilled = second.to_json()?;
        let mut own_values = Vec::new();
        for (name, settings) in unfilled.as_object_mut().into_iter().flatten() {
            own_values.extend(
                settings
                    .as_object_mut()
                    .and_then(|own| own.remove("values"))
                    .map(|values| (name.clone(), values)),
            );
        }
        let filled = self.fill(&unfilled, &rows, templates, second).await?;

        let mut parameters = Vec::new();
        for (row, generator) in rows.iter().zip(filled) {
            let generator = with_positions(generator, &[second], &second.span);
            for mut column in self.generate(&generator, templates, depth).await? {
                merge(&mut column, row);
                parameters.push(column);
            }
            if parameters.len() > MAX_UNITS {
                return refuse(
                    settings,
                    format!("the matrix yields more than {MAX_UNITS} Applications"),
                );
            }
        }
        for (_, values) in own_values {
            let filled = self.fill(&values, &parameters, templates, second).await?;
            for (own, values) in parameters.iter_mut().zip(filled) {
                merge(own, &json!({"values": values}));
            }
        }
        Ok(parameters)
    }

    /// The `merge` generator. Later generators override the first's parameters that have the same keys.
    async fn merge_generators(
        &mut self,
        settings: &YamlNode,
        templates: &Templates,
        depth: usize,
    ) -> Result<Vec<Value>> {
        let keys: Vec<&str> = settings
            .items_at("mergeKeys")
            .iter()
            .filter_map(YamlNode::text)
            .collect();
        let ([first, others @ ..], false) = (settings.items_at("generators"), keys.is_empty())
        else {
            return refuse(settings, "a merge needs `generators` and `mergeKeys`");
        };
        let identity = |parameters: &Value| -> Vec<Option<String>> {
            let mut flat = flatten(parameters);
            keys.iter().map(|key| flat.remove(*key)).collect()
        };
        let mut parameters = self.generate(first, templates, depth).await?;
        for generator in others {
            for overrides in self.generate(generator, templates, depth).await? {
                for own in parameters
                    .iter_mut()
                    .filter(|own| identity(own) == identity(&overrides))
                {
                    merge(own, &overrides);
                }
            }
        }
        Ok(parameters)
    }
}

fn read_list(settings: &YamlNode) -> Result<Vec<Value>> {
    refuse_other_keys(
        Some(settings),
        "the generator `list`",
        "elements elementsYaml template",
    )?;
    let more = settings
        .get("elementsYaml")
        .map(embedded_documents)
        .transpose()?
        .unwrap_or_default();
    let elements = settings
        .items_at("elements")
        .iter()
        .chain(more.iter().flat_map(YamlNode::items));
    elements.map(|element| Ok(element.to_json()?)).collect()
}

/// Returns the parameters that describe a folder, and a file in it.
fn path_parameters(folder: &Path, file: Option<&str>, is_go: bool) -> Value {
    let path = crate::gitops::describe_folder(folder);
    let segments: Vec<&str> = path.split('/').collect();
    let basename = segments.last().copied().unwrap_or_default();
    let mut fields = json!({"basename": basename, "basenameNormalized": normalize(basename)});
    if let Some(file) = file {
        merge(
            &mut fields,
            &json!({"filename": file, "filenameNormalized": normalize(file)}),
        );
    }
    if is_go {
        merge(&mut fields, &json!({"path": path, "segments": segments}));
        return json!({"path": fields});
    }

    let mut flat = json!({"path": path});
    for (name, value) in flatten(&fields) {
        flat[format!("path.{name}")] = value.into();
    }
    for (position, segment) in segments.iter().enumerate() {
        flat[format!("path[{position}]")] = (*segment).into();
    }
    flat
}
