//! Finds the configuration file that a program runs with.
//!
//! A program keeps the file that it started with. An edit of the ConfigMap reaches it only in a new
//! pod, or if NVIDIA's config manager switches to another key.

use serde_json::Value;

use super::PodOnNode;
use crate::k8s::pod::{ContainerInputs, MountedFile, Unreadable};
use crate::model::hardware::Fault;
use crate::model::hardware::config_manager::{ConfigManager, DEFAULT_NODE_LABEL};
use crate::model::observation::PodEffects;
use crate::model::plan::{LoadedConfig, Reason};

/// What a program finds where it looks for its configuration.
pub enum Found {
    Config(LoadedConfig),
    /// The file is not in the scenario, for this reason.
    Unread(String),
}

impl LoadedConfig {
    /// Returns the file's content, which is null if there is no file.
    pub(super) fn document(&self) -> Result<&Value, Fault> {
        match &self.file {
            Some(file) => file.value.document().map_err(|error| self.fault(error)),
            None => Ok(&Value::Null),
        }
    }

    /// Blames the file, or else the container's settings, for `error`.
    pub(super) fn fault(&self, error: impl AsRef<str>) -> Fault {
        let error = error.as_ref();
        match &self.file {
            Some(file) => Fault::new(
                format!("it exits on {file}: {error}"),
                format!("Correct {file}."),
            ),
            None => Fault::new(
                format!("it exits: {error}"),
                "Correct the container's flags or env.",
            ),
        }
    }
}

impl<'a> PodOnNode<'a> {
    fn remembered(&self, inputs: ContainerInputs) -> Option<&'a LoadedConfig> {
        let key = (self.uid.to_owned(), inputs.container.name.clone());
        self.observation.inventory.last_settled.configs.get(&key)
    }

    /// Returns the file that the container has read from `path`, and notes it in `effects`.
    pub(super) fn load_config(
        &self,
        inputs: ContainerInputs<'a>,
        path: Option<&str>,
        effects: &mut PodEffects,
    ) -> Result<Found, Fault> {
        let manager = path.and_then(|path| self.find_config_manager(path));
        let current = match (manager, path) {
            (Some(manager), _) => self.pick_config(manager),
            (None, Some(path)) => read_file(inputs, path).map(|found| found.map(Some)),
            (None, None) => Ok(Ok(None)),
        };
        let follows_label = manager.is_some_and(|manager| {
            let mut running = self.spec.long_running_containers();
            running.any(|container| container.name == manager.container.name)
        });

        let key_of = |file: &Option<MountedFile>| file.as_ref().map(|file| file.key.clone());
        let config = match (self.remembered(inputs), current) {
            (Some(earlier), Ok(Ok(file)))
                if follows_label && key_of(&file) != key_of(&earlier.file) =>
            {
                self.newly_loaded(file)
            }
            (Some(earlier), current) => {
                if let (true, Err(fault)) = (follows_label, current) {
                    let cause = format!(
                        "its config manager exits, and it keeps its old configuration, because {}",
                        fault.cause
                    );
                    effects
                        .faults
                        .push((Reason::NotReady, Fault { cause, ..fault }));
                }
                effects.warnings.extend(self.describe_stale_file(earlier));
                earlier.clone()
            }
            (None, current) => match current? {
                Ok(file) => self.newly_loaded(file),
                Err(why) => return Ok(Found::Unread(why)),
            },
        };
        effects
            .configs
            .push((inputs.container.name.clone(), config.clone()));
        Ok(Found::Config(config))
    }

    fn newly_loaded(&self, file: Option<MountedFile>) -> LoadedConfig {
        LoadedConfig {
            file,
            layout: self.observation.mig_layout(self.node).clone(),
        }
    }

    fn describe_stale_file(&self, loaded: &LoadedConfig) -> Option<String> {
        let file = loaded.file.as_ref()?;
        let config = self.observation.objects.configs.get(&file.config);
        let current = config.and_then(|config| config.data.get(&file.key));
        (current.map(|value| &value.text) != Some(&file.value.text))
            .then(|| format!("it does not notice that {file} has changed; restart its pods"))
    }

    /// Finds the container in which NVIDIA's config manager writes the file at `path`. A sidecar
    /// comes before an init container.
    fn find_config_manager(&self, path: &str) -> Option<ContainerInputs<'a>> {
        let containers = self
            .spec
            .long_running_containers()
            .chain(&self.spec.init_containers);
        containers
            .map(|container| self.inputs(container))
            .find(|inputs| inputs.option("config-file-dst", &["CONFIG_FILE_DST"]) == Some(path))
    }

    fn pick_config(&self, manager: ContainerInputs<'a>) -> FileLookup<Option<MountedFile>> {
        let folder = manager.option("config-file-srcdir", &["CONFIG_FILE_SRCDIR"]);
        let folder = folder.unwrap_or_default();
        let (config, files) = match manager.folder(folder) {
            Ok(found) => found,
            Err(unreadable) => return explain_unreadable(unreadable, folder),
        };

        let settings = ConfigManager {
            label: manager
                .option("node-label", &["NODE_LABEL"])
                .unwrap_or(DEFAULT_NODE_LABEL),
            default: manager.option("default-config", &["DEFAULT_CONFIG"]),
            fallbacks: manager
                .option("fallback-strategies", &["FALLBACK_STRATEGIES"])
                .unwrap_or_default(),
        };
        let names: Vec<&str> = files.keys().map(String::as_str).collect();
        let label = self.node_labels().get(settings.label).map(String::as_str);
        let name = settings.pick(
            &config.to_string(),
            &names,
            label.filter(|name| !name.is_empty()),
        )?;
        Ok(Ok(name.map(|name| files[name].clone())))
    }
}

/// The outer error is what the program dies of. The inner one says why its file can't be read.
type FileLookup<T> = Result<Result<T, String>, Fault>;

pub(super) fn read_file(inputs: ContainerInputs, path: &str) -> FileLookup<MountedFile> {
    match inputs.file(path) {
        Ok(file) => Ok(Ok(file)),
        Err(unreadable) => explain_unreadable(unreadable, path),
    }
}

fn explain_unreadable<T>(unreadable: Unreadable, path: &str) -> FileLookup<T> {
    match unreadable {
        Unreadable::MissingConfigMap(config) => Ok(Err(format!("{config} is not in the scenario"))),
        Unreadable::Elsewhere => Ok(Err(format!("{path} does not come from a ConfigMap"))),
        Unreadable::NoSuchKey(config) => Err(Fault::new(
            format!("it exits, because {config} has no key for the file {path}"),
            format!("Add that key to {config}, or name a file that it has."),
        )),
    }
}
