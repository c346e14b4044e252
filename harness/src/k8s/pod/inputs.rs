//! What the program in a container is given: its flags, its variables, and the files that come from
//! ConfigMaps.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::references::ConfigReference;
use super::{Container, PodSpec, ROOT_CERTIFICATE};
use crate::k8s::objects::{ConfigId, ConfigValue, Kind, Objects};

/// One container, with the objects that it can read.
#[derive(Clone, Copy)]
pub struct ContainerInputs<'a> {
    pub pod: &'a PodSpec,
    pub container: &'a Container,
    pub namespace: &'a str,
    pub objects: &'a Objects,
}

/// A key of a ConfigMap, as a container sees it.
#[derive(Debug, Clone)]
pub struct MountedFile {
    pub config: ConfigId,
    pub key: String,
    pub value: Arc<ConfigValue>,
}

impl fmt::Display for MountedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the key {} of {}", self.key, self.config)
    }
}

/// Why the content of a file can't be told.
#[derive(Debug, Clone, PartialEq)]
pub enum Unreadable {
    /// The file would be in this ConfigMap, which does not exist.
    MissingConfigMap(ConfigId),
    /// This ConfigMap is mounted over the file's folder, so there is no such file.
    NoSuchKey(ConfigId),
    /// No ConfigMap is mounted there. The file may be in the image, in a Secret or on the host.
    Elsewhere,
}

impl PodSpec {
    /// Whether a container mounts a ConfigMap or takes variables from one, even an optional one.
    pub fn uses_config_map(&self) -> bool {
        let mounted = self.volumes.iter().flat_map(|volume| volume.config_maps());
        let sources = self.all_containers().flat_map(|container| {
            let variables = container.env.iter();
            let single = variables.filter_map(|variable| variable.value_from.as_deref());
            single.chain(&container.env_from)
        });
        mounted
            .chain(sources.filter_map(|source| source.config_map.as_deref()))
            .any(|reference| reference.name != ROOT_CERTIFICATE)
    }
}

impl<'a> ContainerInputs<'a> {
    /// Returns an option as Go programs resolve it: the flag, or else the first variable that is set.
    pub fn option(&self, flag: &str, variables: &[&str]) -> Option<&'a str> {
        self.flag(flag)
            .or_else(|| variables.iter().find_map(|name| self.variable(name)))
    }

    /// Returns the value of the last `-name` or `--name`, also within a shell's command line.
    pub fn flag(&self, name: &str) -> Option<&'a str> {
        let words = self.words();
        let (index, value) = words.iter().enumerate().rev().find_map(|(index, word)| {
            let rest = word.strip_prefix('-')?.trim_start_matches('-');
            match rest.strip_prefix(name)? {
                "" => Some((index, None)),
                suffix => Some((index, Some(suffix.strip_prefix('=')?))),
            }
        })?;
        let next = words.get(index + 1).filter(|word| !word.starts_with('-'));
        let value = value.or(next.copied()).unwrap_or("true");

        let reference = value.strip_prefix('$');
        let variable = reference.map(|name| name.trim_matches(['(', ')', '{', '}']));
        variable.map_or(Some(value), |name| self.variable(name))
    }

    fn words(&self) -> Vec<&'a str> {
        let mut words = Vec::new();
        let mut is_script = false;
        for part in self.container.command_line() {
            if is_script {
                let script = part.split_whitespace();
                words.extend(script.map(|word| word.trim_matches(['"', '\'', ';'])));
            } else {
                words.push(part.as_str());
            }
            is_script = matches!(part.as_str(), "-c" | "-ec" | "-euc" | "-xc" | "-lc");
        }
        words
    }

    /// Returns a variable's value, unless it is empty or comes from something other than a ConfigMap.
    pub fn variable(&self, name: &str) -> Option<&'a str> {
        let mut variables = self.container.env.iter();
        let value = match variables.rfind(|variable| variable.name == name) {
            Some(variable) => match &variable.value_from {
                Some(source) => {
                    let reference = source.config_map.as_deref()?;
                    self.value_of(reference, reference.key.as_deref()?)?
                }
                None => &variable.value,
            },
            None => {
                let mut sources = self.container.env_from.iter().rev();
                sources.find_map(|source| {
                    self.value_of(
                        source.config_map.as_deref()?,
                        name.strip_prefix(source.prefix.as_deref().unwrap_or_default())?,
                    )
                })?
            }
        };
        Some(value).filter(|value| !value.is_empty())
    }

    /// Returns a ConfigMap that the container needs for its variables, and that does not exist.
    pub fn missing_variable_source(&self) -> Option<ConfigId> {
        let single = self
            .container
            .env
            .iter()
            .filter_map(|variable| variable.value_from.as_deref());
        let references = single
            .chain(&self.container.env_from)
            .filter_map(|source| source.config_map.as_deref());
        let mut required = references
            .filter(|own| own.optional != Some(true))
            .map(|own| self.id_of(own));
        required.find(|id| !self.objects.configs.contains_key(id))
    }

    fn value_of(&self, reference: &ConfigReference, key: &str) -> Option<&'a str> {
        let config = self.objects.configs.get(&self.id_of(reference))?;
        Some(&config.data.get(key)?.text)
    }

    fn id_of(&self, reference: &ConfigReference) -> ConfigId {
        ConfigId::new(Kind::ConfigMap, self.namespace, &reference.name)
    }

    /// Returns the key of a ConfigMap that the container finds at `path`.
    pub fn file(&self, path: &str) -> Result<MountedFile, Unreadable> {
        let (config, mut files, inner_path) = self.volume_at(path)?;
        files
            .remove(&inner_path)
            .ok_or(Unreadable::NoSuchKey(config))
    }

    /// Returns the files in a folder by their names, and the ConfigMap that is mounted there.
    pub fn folder(
        &self,
        path: &str,
    ) -> Result<(ConfigId, BTreeMap<String, MountedFile>), Unreadable> {
        let (config, files, folder) = self.volume_at(path)?;
        let files = files
            .into_iter()
            .filter(|(path, _)| path.parent() == Some(&folder))
            .filter_map(|(path, file)| Some((path.file_name()?.to_str()?.to_owned(), file)))
            .collect();
        Ok((config, files))
    }

    /// Finds the volume that holds `path`. Returns its ConfigMap, its files, and the path within it.
    fn volume_at(
        &self,
        path: &str,
    ) -> Result<(ConfigId, BTreeMap<PathBuf, MountedFile>, PathBuf), Unreadable> {
        let (mount, below) = self
            .container
            .mount_at(Path::new(path))
            .ok_or(Unreadable::Elsewhere)?;
        let volume = self.pod.volume_of(mount).ok_or(Unreadable::Elsewhere)?;

        let mut last_config = None;
        let mut files = BTreeMap::new();
        for reference in volume.config_maps() {
            let id = last_config.insert(self.id_of(reference));
            let Some(config) = self.objects.configs.get(id) else {
                if reference.optional == Some(true) {
                    continue;
                }
                return Err(Unreadable::MissingConfigMap(id.clone()));
            };
            for (key, value) in &config.data {
                let item = reference.items.iter().find(|item| item.key == *key);
                if item.is_some() || reference.items.is_empty() {
                    let file = MountedFile {
                        config: id.clone(),
                        key: key.clone(),
                        value: value.clone(),
                    };
                    files.insert(item.map_or(key, |item| &item.path).into(), file);
                }
            }
        }
        let config = last_config.ok_or(Unreadable::Elsewhere)?;
        Ok((config, files, Path::new(&mount.sub_path).join(below)))
    }
}
