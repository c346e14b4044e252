//! Has real helmfile render its state files, and takes the releases from that.
//!
//! helmfile runs the repository's commands even when it only prints: hooks, and `exec` in a template
//! or a value. Unless the user allows that, the kernel lets it start nothing but Helm.

mod hooks;
mod release;

use std::mem;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::objects::read_documents;
use super::positions::{template_documents, with_positions};
use super::{Resolver, Result, describe_folder, real_folder, refuse};
use crate::util::error::Context;
use crate::util::files::is_yaml;
use crate::util::yaml::{Problem, Source, Span, YamlNode, parse_to_json};

/// What helmfile looks for in a folder, in its order.
const DEFAULT_NAMES: [&str; 3] = ["helmfile.yaml", "helmfile.yaml.gotmpl", "helmfile.d"];
/// What `helmfile build` prints before each state file.
const STATE_MARKER: &str = "---\n#  Source: ";

/// Returns the state file, or the folder of them, that `path` is or holds.
pub fn find_file(path: &Path) -> Option<PathBuf> {
    if path.ends_with("helmfile.d") {
        return Some(path.into());
    }
    if path.is_dir() {
        return DEFAULT_NAMES
            .iter()
            .map(|name| path.join(name))
            .find(|file| file.exists());
    }
    let is_state = |document: &YamlNode| {
        document.get("kind").is_none()
            && ["releases", "helmfiles"]
                .iter()
                .any(|key| document.get(key).is_some())
    };
    let name = path.file_name()?.to_string_lossy();
    let is_helmfile = name.starts_with("helmfile.")
        || name.ends_with(".gotmpl")
        || (is_yaml(path)
            && read_documents(path).is_ok_and(|documents| documents.iter().any(is_state)));
    (is_helmfile && path.is_file()).then(|| path.into())
}

/// A line of `helmfile list`.
#[derive(Deserialize)]
struct Listed {
    name: String,
    namespace: String,
    enabled: bool,
    installed: bool,
}

/// One state file, as helmfile has rendered it.
struct State {
    folder: PathBuf,
    document: YamlNode,
}

impl State {
    fn releases(&self) -> &[YamlNode] {
        self.document.items_at("releases")
    }

    /// Two state files may have a release of one name, of which each environment switches one off.
    fn installs(&self, release: &YamlNode) -> bool {
        let switch = release
            .text_at("condition")
            .and_then(|path| self.document.get("renderedvalues")?.at(path));
        [switch, release.get("installed")]
            .iter()
            .flatten()
            .all(|own| own.text() != Some("false"))
    }
}

impl Resolver<'_> {
    pub(super) async fn read_helmfile(&mut self, file: &Path) -> Result<()> {
        let listing = self
            .run_helmfile(
                file,
                &["list", "--skip-charts", "--output=json"].map(String::from),
            )
            .await?;
        if listing.trim().is_empty() {
            let environment = self.plan.environment.as_deref().unwrap_or("default");
            let message = format!(
                "{} has no release in the environment {environment}; --environment or `environment` names another",
                describe_folder(file)
            );
            return Err(Problem::new(message).into());
        }
        let listed: Option<Vec<Listed>> =
            serde_json::from_str(&listing).context("reading what helmfile printed")?;
        let (listed, disabled): (Vec<Listed>, Vec<Listed>) = listed
            .into_iter()
            .flatten()
            .partition(|own| own.enabled && own.installed);

        let (wanted, others): (Vec<Listed>, Vec<Listed>) =
            listed.into_iter().partition(|own| self.is_named(&own.name));
        let entry = self.units[0].object.clone();
        for other in others {
            self.add_release(
                &format!("{}/{}", other.namespace, other.name),
                &entry,
                Vec::new(),
            );
        }
        if wanted.is_empty() {
            return Ok(());
        }

        let names: Vec<&str> = wanted.iter().map(|own| own.name.as_str()).collect();
        let states = self.build_states(file, &names, false).await?;
        let is_wanted = |state: &State, release: &YamlNode| {
            let has = |key, text: &str| release.text_at(key).unwrap_or_default() == text;
            state.installs(release)
                && wanted.iter().any(|own| {
                    has("name", &own.name)
                        && (has("namespace", &own.namespace) || release.get("namespace").is_none())
                })
        };
        // Only helmfile can render a values template, and that also fetches the secrets which they name.
        let mut templated = Vec::new();
        for state in &states {
            for release in state.releases().iter().filter(|own| is_wanted(state, own)) {
                if release::has_values_template(state, release)? {
                    templated.extend(release.text_at("name"));
                }
            }
        }
        let embedded = if templated.is_empty() {
            Vec::new()
        } else {
            self.build_states(file, &templated, true).await?
        };

        let repositories: Vec<&YamlNode> = states
            .iter()
            .flat_map(|own| own.document.items_at("repositories"))
            .collect();
        for state in &states {
            let first = self.units.len();
            for release in state.releases().iter().filter(|own| is_wanted(state, own)) {
                let mut twins = embedded
                    .iter()
                    .filter(|own| own.folder == state.folder)
                    .flat_map(State::releases);
                let twin = twins.find(|own| {
                    ["name", "namespace"]
                        .iter()
                        .all(|key| own.text_at(key) == release.text_at(key))
                });
                self.add_helmfile_release(state, release, twin, &repositories)
                    .await;
            }
            self.add_state_hooks(state, first)?;
        }
        self.name_needed_releases(&disabled);
        Ok(())
    }

    /// Renders the state files, with only the releases that have one of `names`.
    async fn build_states(
        &mut self,
        file: &Path,
        names: &[&str],
        embeds_values: bool,
    ) -> Result<Vec<State>> {
        // With an empty chart in the place of each, helmfile downloads none.
        let empty_chart = self.programs.new_file(
            "Chart.yaml",
            "{apiVersion: v2, name: empty, version: 1.0.0}",
        )?;
        let mut arguments = vec![
            "build".into(),
            format!("--chart={}", empty_chart.with_file_name("").display()),
        ];
        arguments.extend(embeds_values.then(|| "--embed-values".into()));
        if embeds_values || !self.plan.only.is_empty() {
            arguments.extend(names.iter().map(|name| format!("--selector=name={name}")));
        }
        let output = self.run_helmfile(file, &arguments).await?;

        let current_folder = real_folder(Path::new("."))?;
        let mut states = Vec::new();
        for part in output.split(STATE_MARKER).skip(1) {
            let (path, text) = part.split_once('\n').unwrap_or_default();
            let path = Path::new(path);
            let path = path.strip_prefix(&current_folder).unwrap_or(path);
            let json = parse_to_json("helmfile's output", text)?
                .pop()
                .unwrap_or_default();
            states.push(State {
                folder: describe_folder(&path.with_file_name("")).into(),
                document: locate_state(json, path)?,
            });
        }
        Ok(states)
    }

    async fn run_helmfile(&mut self, file: &Path, arguments: &[String]) -> Result<String> {
        let helm = self.programs.path("helm").await?;
        let mut command = self.programs.command("helmfile").await?;
        command
            .arg("--file")
            .arg(real_folder(file)?)
            .arg("--helm-binary")
            .arg(&helm);
        command
            .args(["--no-color", "--allow-no-matching-release"])
            .args(arguments);
        command.args(file.is_dir().then_some("--sequential-helmfiles"));
        command.args(
            self.plan
                .environment
                .iter()
                .map(|name| format!("--environment={name}")),
        );
        for (name, value) in &self.plan.vars {
            command.env(name, value).arg(format!(
                "--state-values-set={name}={}",
                value.replace(',', "\\,")
            ));
        }
        let scratch = self.programs.new_folder()?;
        // Without its plugins, Helm decrypts nothing.
        command
            .env("HELM_PLUGINS", &scratch)
            .env("HELMFILE_CACHE_HOME", &scratch)
            .env("HELMFILE_UPGRADE_NOTICE_DISABLED", "true");

        let allowed = [command.get_program().into(), helm];
        let allowed = (!self.plan.allows_exec).then_some(&allowed[..]);
        let message = match self.programs.run(&mut command, allowed).await? {
            Ok(output) => return Ok(output),
            Err(message) => message,
        };
        let summary = crate::util::text::joined(
            message
                .lines()
                .filter(|line| !line.trim().is_empty())
                .take(6)
                .map(str::trim),
            " ",
        );
        if allowed.is_some() && message.contains("permission denied") {
            let message = format!(
                "helmfile would run a command of the repository; pass --allow-exec if you trust it: {summary}"
            );
            return match find_command(file) {
                Some(span) => Err(Problem::at(&span, message).into()),
                None => Err(Problem::new(message).into()),
            };
        }
        refuse(
            &self.units[0].object,
            format!("helmfile can't read {}: {summary}", describe_folder(file)),
        )
    }

    /// `needs` may leave out the namespace, and may name a release that is not installed.
    fn name_needed_releases(&mut self, disabled: &[Listed]) {
        let names: Vec<String> = self.units.iter().map(|unit| unit.name.clone()).collect();
        for unit in &mut self.units {
            for (need, mention) in mem::take(&mut unit.needs) {
                let mut parts = need.rsplit('/');
                let name = parts.next().unwrap_or_default();
                let namespace = parts
                    .next()
                    .or(unit.namespace.as_deref())
                    .unwrap_or_default();
                // A release that `only` leaves out has no namespace unless it names one.
                let candidates = [namespace, ""].map(|own| format!("release {own}/{name}"));
                if let Some(found) = candidates.into_iter().find(|own| names.contains(own)) {
                    unit.needs.push((found, mention));
                } else if !disabled.iter().any(|own| own.name == name) {
                    let message = format!(
                        "`needs` names {namespace}/{name}, and the helmfile has no such release"
                    );
                    unit.errors.push(Problem::at(&mention.span, message).into());
                }
            }
        }
    }
}

/// Gives a rendered state the positions of its file.
fn locate_state(mut json: serde_json::Value, path: &Path) -> Result<YamlNode> {
    let source = Source::read(path).map_err(Problem::new)?;
    let documents = template_documents(path);
    let whole_file = Span::for_source(&source);
    let releases = json
        .get_mut("releases")
        .map(serde_json::Value::take)
        .unwrap_or_default();

    let locate_release = |release: &serde_json::Value| {
        let written = documents
            .iter()
            .flat_map(|document| document.items_at("releases"));
        let candidates: Vec<&YamlNode> = written
            .filter(|own| own.text_at("name") == release["name"].as_str())
            .collect();
        with_positions(release.clone(), &candidates, &whole_file)
    };
    let releases = crate::util::json::items(&releases)
        .map(locate_release)
        .collect();
    let mut state = with_positions(json, &documents.iter().collect::<Vec<_>>(), &whole_file);
    if let crate::util::yaml::Value::Map(entries) = &mut state.value {
        let list = YamlNode {
            value: crate::util::yaml::Value::List(releases),
            span: whole_file.clone(),
        };
        entries.push((YamlNode::from_json("releases".into(), &whole_file), list));
    }
    Ok(state)
}

/// Finds the first place in a state file that looks like a command.
fn find_command(file: &Path) -> Option<Span> {
    let source = Source::read(file).ok()?;
    let found = ["exec ", "Exec ", "ref+exec", "hooks:"]
        .iter()
        .find_map(|word| Some((source.text.find(word)?, word.len())));
    found.map(|(start, length)| Span {
        source: source.clone(),
        bytes: start..start + length,
    })
}
