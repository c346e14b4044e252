//! Turns a release of a helmfile into the Helm release that `helmfile sync` would install.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::State;
use crate::gitops::charts::{ChartRequest, last_segment, remote, to_layers};
use crate::gitops::objects::{read_documents, refuse_other_keys, required, required_text};
use crate::gitops::positions::{template_documents, with_positions};
use crate::gitops::{Resolver, Result, describe_folder, refuse};
use crate::load::expand_path_pattern;
use crate::model::plan::{Action, Assignment, Chart, HelmOptions, ValuesSource};
use crate::util::text::joined;
use crate::util::yaml::{Problem, Source, Span, YamlNode};

const RELEASE_KEYS: &str = "name namespace chart chartPath version labels values valuesTemplate valuesPathPrefix set \
    setString setTemplate needs hooks installed installedTemplate condition createNamespace reuseValues jsonPatches \
    strategicMergePatches kubeContext missingFileHandler missingFileHandlerConfig inherit description verify keyring \
    enableDNS devel wait waitRetries waitForJobs timeout recreatePods force updateStrategy atomic cleanupOnFail \
    forceConflicts historyMax disableOpenAPIValidation disableValidation disableValidationOnInstall unitTests \
    apiVersions kubeVersion env insecureSkipTLSVerify plainHttp verifyTemplate waitTemplate skipDeps skipRefresh \
    skipSchemaValidation cascade suppressOutputLineRegex disableAutoDetectedKubeVersionForDiff suppressDiff deleteWait \
    deleteTimeout syncReleaseLabels takeOwnership trackMode trackTimeout trackLogs trackKinds skipKinds trackResources \
    kubedogQPS kubedogBurst trackFailOnError";
/// The start of a reference that helmfile would look up in a store of secrets.
const SECRET_REFERENCE: &str = "ref+";

/// An item of `values` that helmfile would not skip.
enum Layer<'a> {
    Inline(&'a YamlNode),
    File(PathBuf),
    Template(PathBuf),
}

/// Whether helmfile has to render a release's values. It would fetch any secret that they name, so
/// those are refused first.
pub fn has_values_template(state: &State, release: &YamlNode) -> Result<bool> {
    // Any other problem is reported when the release is read.
    let layers = find_layers(state, release).unwrap_or_default();
    for layer in &layers {
        if let Layer::Template(file) | Layer::File(file) = layer {
            refuse_references_in(&template_documents(file))?;
        }
    }
    Ok(layers
        .iter()
        .any(|layer| matches!(layer, Layer::Template(_))))
}

fn find_layers<'a>(state: &State, release: &'a YamlNode) -> Result<Vec<Layer<'a>>> {
    let handler = release
        .text_at("missingFileHandler")
        .or(state.document.text_at("missingFileHandler"));
    let prefix = release.text_at("valuesPathPrefix").unwrap_or_default();
    let mut layers = Vec::new();
    for item in release.items_at("values") {
        let Some(name) = item.text() else {
            layers.push(Layer::Inline(item));
            continue;
        };
        let files =
            expand_path_pattern(&state.folder, &format!("{prefix}{name}")).unwrap_or_default();
        let mut files = files.into_iter().filter(|file| file.is_file());
        match files.next() {
            Some(_) if files.next().is_some() => {
                return refuse(
                    item,
                    "helmfile refuses a glob that matches several values files",
                );
            }
            Some(file) if name.ends_with(".gotmpl") => layers.push(Layer::Template(file)),
            Some(file) => layers.push(Layer::File(file)),
            None if name.contains("://") => {
                return refuse(item, "a values file at a URL is not supported");
            }
            None if handler.is_some_and(|own| own != "Error") => {}
            None => return refuse(item, format!("there is no values file {name}")),
        }
    }
    Ok(layers)
}

impl Resolver<'_> {
    /// `embedded` is the same release with its values files rendered, if one is a template.
    pub(super) async fn add_helmfile_release(
        &mut self,
        state: &State,
        release: &YamlNode,
        embedded: Option<&YamlNode>,
        repositories: &[&YamlNode],
    ) {
        let name = release.text_at("name").unwrap_or_default();
        let written = state
            .document
            .text_at("namespace")
            .or(release.text_at("namespace"));
        let namespace = written
            .or(self.plan.namespace.as_deref())
            .unwrap_or_else(|| {
                self.assumptions.push(format!(
                    "the release {name} goes to the namespace default, as it names none"
                ));
                "default"
            });
        let index = self.add_release(&format!("{namespace}/{name}"), release, Vec::new());
        let unit = &mut self.units[index];
        unit.namespace = Some(namespace.into());
        unit.destination = setting(state, release, "kubeContext")
            .and_then(YamlNode::text)
            .map(String::from);
        let needs = release.items_at("needs").iter();
        unit.needs = needs
            .map(|need| (need.text().unwrap_or_default().into(), need.clone()))
            .collect();

        let read = async {
            refuse_other_keys(Some(release), "a helmfile's release", RELEASE_KEYS)?;
            let chart = self
                .provide_chart(chart_request(state, release, repositories)?)
                .await?;
            let mut plan = chart.into_plan(name, namespace, release)?;
            plan.values = read_values(state, release, embedded)?;
            plan.set = read_assignments(state, release)?;
            plan.options = read_options(state, release, plan.options)?;

            let [before, after] = self.read_hooks(state, release)?;
            self.units[index].actions = [before, vec![Action::Helm(plan)], after].concat();
            Ok(())
        };
        let outcome = read.await;
        self.conclude(index, outcome);
    }
}

/// Returns a release's setting, or else that of `helmDefaults`.
fn setting<'a>(state: &'a State, release: &'a YamlNode, key: &str) -> Option<&'a YamlNode> {
    release
        .get(key)
        .or(state.document.get("helmDefaults")?.get(key))
}

fn chart_request<'a>(
    state: &State,
    release: &'a YamlNode,
    repositories: &[&YamlNode],
) -> Result<ChartRequest<'a>> {
    let chart = required_text(release, "chart")?;
    let mention = required(release, "chart")?;
    let version = release.text_at("version");
    let path = PathBuf::from(describe_folder(&state.folder.join(chart)));
    let (alias, name) = chart.split_once('/').unwrap_or_default();
    let repository = repositories
        .iter()
        .find(|own| own.text_at("name") == Some(alias));

    let origin = match repository.and_then(|own| Some((own.text_at("url")?, own.is_true_at("oci"))))
    {
        _ if path.exists() => Ok(Chart::Local(path)),
        Some((url, _)) if url.starts_with("git+") => refuse(
            mention,
            "a repository of the helm-git plugin is not supported",
        ),
        Some((url, true)) => remote(
            name,
            Some(&format!("oci://{}", url.trim_start_matches("oci://"))),
            version,
            mention,
        ),
        Some((url, false)) => remote(name, Some(url), version, mention),
        None if ["oci://", "https://", "http://"]
            .iter()
            .any(|scheme| chart.starts_with(scheme)) =>
        {
            remote(chart, None, version, mention)
        }
        None => refuse(
            mention,
            format!("{chart} is neither a folder nor a chart in one of the `repositories`"),
        ),
    };
    Ok(ChartRequest {
        name: last_segment(chart),
        version,
        origin,
        mention,
    })
}

fn read_values(
    state: &State,
    release: &YamlNode,
    embedded: Option<&YamlNode>,
) -> Result<Vec<ValuesSource>> {
    let rendered = embedded.map_or(&[][..], |own| own.items_at("values"));
    let mut values = Vec::new();
    for (position, layer) in find_layers(state, release)?.into_iter().enumerate() {
        let documents = match (layer, rendered.get(position)) {
            (Layer::Inline(map), _) => vec![map.clone()],
            (Layer::File(file), _) => read_documents(&file)?,
            (Layer::Template(file), Some(map)) => {
                let whole_file = Span::for_source(&Source::read(&file).map_err(Problem::new)?);
                let written = template_documents(&file);
                // helmfile prints only the first document, though Helm would get them all.
                if let Some(second) = written.iter().filter(|own| own.is_map()).nth(1) {
                    return refuse(
                        second,
                        "a values template with several documents is not supported",
                    );
                }
                vec![with_positions(
                    map.to_json()?,
                    &written.iter().collect::<Vec<_>>(),
                    &whole_file,
                )]
            }
            (Layer::Template(file), None) => {
                return refuse(
                    release,
                    format!("helmfile did not render {}", file.display()),
                );
            }
        };
        refuse_references_in(&documents)?;
        values.extend(to_layers(&documents)?);
    }
    Ok(values)
}

fn refuse_references_in(nodes: &[YamlNode]) -> Result<()> {
    let mut all = nodes.iter().flat_map(YamlNode::descendants);
    match all.find(|node| {
        node.text()
            .is_some_and(|text| text.starts_with(SECRET_REFERENCE))
    }) {
        Some(node) => refuse(
            node,
            "a `ref+` value is not supported, because Landfall fetches and decrypts no secret",
        ),
        None => Ok(()),
    }
}

fn read_assignments(state: &State, release: &YamlNode) -> Result<Vec<Assignment>> {
    let escape = |text: &str| {
        text.replace(',', "\\,")
            .replace('{', "\\{")
            .replace('}', "\\}")
    };
    let mut assignments = Vec::new();
    for (key, set_flag) in [("set", "--set"), ("setString", "--set-string")] {
        refuse_references_in(release.items_at(key))?;
        for item in release.items_at(key) {
            let list = item.items_at("values").iter().filter_map(YamlNode::text);
            let (flag, value) = match (item.text_at("value"), item.text_at("file")) {
                (Some(value), _) => (set_flag, escape(value)),
                (None, Some(file)) => (
                    "--set-file",
                    escape(&state.folder.join(file).to_string_lossy()),
                ),
                (None, None) if item.items_at("values").is_empty() => continue,
                (None, None) => (set_flag, format!("{{{}}}", joined(list.map(escape), ","))),
            };
            let text = format!("{}={value}", escape(required_text(item, "name")?));
            assignments.push(Assignment {
                flag,
                text,
                location: item.span.location(),
            });
        }
    }
    Ok(assignments)
}

fn read_options(state: &State, release: &YamlNode, options: HelmOptions) -> Result<HelmOptions> {
    let is_set_to =
        |key: &str, text: &str| setting(state, release, key).and_then(YamlNode::text) == Some(text);
    if let Some(renderer) = setting(state, release, "postRenderer") {
        return refuse(renderer, "`postRenderer` is not supported");
    }
    let arguments = ["helmDefaults.args", "helmDefaults.syncArgs"]
        .map(|path| state.document.items_at(path))
        .concat();
    let changes_render = |text: &str| {
        ["--set", "--values", "-f", "--post-renderer"]
            .iter()
            .any(|flag| text.starts_with(flag))
    };
    if let Some(argument) = arguments
        .iter()
        .find(|own| own.text().is_some_and(changes_render))
    {
        return refuse(
            argument,
            "values in the `args` of `helmDefaults` are not supported",
        );
    }
    let has_argument = |flag: &str| arguments.iter().any(|own| own.text() == Some(flag));

    let mut patches = Vec::new();
    for (key, is_json) in [("strategicMergePatches", false), ("jsonPatches", true)] {
        for item in release.items_at(key) {
            let documents = match item.text() {
                Some(name) if name.ends_with(".gotmpl") => {
                    return refuse(item, "a patch in a template file is not supported");
                }
                Some(name) => read_documents(&state.folder.join(name))?,
                None => vec![item.clone()],
            };
            for document in documents {
                let patch: Value = document.to_json()?;
                patches.push(if is_json {
                    json!({"target": patch["target"], "patch": patch["patch"].to_string()})
                } else {
                    json!({"patch": patch.to_string()})
                });
            }
        }
    }
    Ok(HelmOptions {
        namespace_advice: is_set_to("createNamespace", "false")
            .then_some("Create it first, or drop `createNamespace: false`."),
        reuses_values: is_set_to("reuseValues", "true"),
        skips_schema_validation: is_set_to("skipSchemaValidation", "true"),
        skips_crds: has_argument("--skip-crds"),
        skips_hooks: has_argument("--no-hooks"),
        post_renderers: (!patches.is_empty())
            .then(|| json!({"patches": patches}))
            .into_iter()
            .collect(),
        ..options
    })
}
