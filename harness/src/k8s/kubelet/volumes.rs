//! Works out the files that a kubelet puts into a container's volumes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::container::{PodContainer, Variables, expand, key_of, text};
use crate::util::json::items;

const DEFAULT_FILE_MODE: u32 = 0o644;
/// The kinds of volume whose files come from the API server.
const PROJECTED_KINDS: [&str; 4] = ["configMap", "secret", "downwardAPI", "projected"];

#[derive(Debug, Clone, PartialEq)]
pub struct File {
    pub content: Vec<u8>,
    pub mode: u32,
}

/// The files of one volume, by their paths within it.
pub type Files = BTreeMap<PathBuf, File>;

/// One entry of a container's `volumeMounts`.
#[derive(PartialEq)]
pub struct MountedVolume {
    pub name: String,
    /// The field that gives the volume's source, such as `emptyDir`.
    pub kind: String,
    pub mount_path: PathBuf,
    /// The part of the volume that is mounted. It is empty for all of it.
    pub sub_path: String,
    /// `None` for a volume that starts empty and that the container may write to.
    pub files: Option<Files>,
}

impl MountedVolume {
    /// Whether its files would come from a disk, and so are not known.
    pub fn is_storage(&self) -> bool {
        self.kind != "emptyDir" && !PROJECTED_KINDS.contains(&self.kind.as_str())
    }
}

impl PodContainer {
    pub fn volumes(&self, variables: &Variables) -> Result<Vec<MountedVolume>, String> {
        let mut volumes = Vec::new();
        for (mount, volume) in self.mounts() {
            let mut fields = volume.as_object().into_iter().flat_map(|own| own.keys());
            let kind = fields
                .find(|field| *field != "name")
                .cloned()
                .unwrap_or_default();
            let is_projected = PROJECTED_KINDS.contains(&kind.as_str());
            let files = is_projected.then(|| self.files_of(volume, &kind));
            volumes.push(MountedVolume {
                name: text(&volume["name"]).into(),
                mount_path: Path::new("/").join(text(&mount["mountPath"])),
                sub_path: match mount["subPathExpr"].as_str() {
                    Some(template) => expand(template, variables),
                    None => text(&mount["subPath"]).into(),
                },
                files: files
                    .transpose()?
                    .or((mount["readOnly"] == true).then(Files::new)),
                kind,
            });
        }
        Ok(volumes)
    }

    /// Takes away the container's mounts at the paths that `is_replaced` accepts.
    pub fn remove_mounts(&mut self, is_replaced: impl Fn(&Path) -> bool) {
        if let Some(Value::Array(mounts)) = self.container.get_mut("volumeMounts") {
            mounts.retain(|mount| !is_replaced(Path::new(text(&mount["mountPath"]))));
        }
    }

    /// Returns the audiences of the tokens in the container's volumes.
    pub fn token_audiences(&self) -> BTreeSet<String> {
        self.volume_sources()
            .filter_map(|source| source.get("serviceAccountToken"))
            .map(|token| text(&token["audience"]).into())
            .collect()
    }

    pub(super) fn volume_sources(&self) -> impl Iterator<Item = &Value> {
        self.mounts().flat_map(|(_, volume)| sources_of(volume))
    }

    fn mounts(&self) -> impl Iterator<Item = (&Value, &Value)> {
        items(&self.container["volumeMounts"]).filter_map(|mount| {
            let mut volumes = items(&self.pod["spec"]["volumes"]);
            Some((mount, volumes.find(|own| own["name"] == mount["name"])?))
        })
    }

    fn files_of(&self, volume: &Value, kind: &str) -> Result<Files, String> {
        let mut files = Files::new();
        let mut add = |path: &str, item: &Value, content: &[u8]| {
            let mode = item["mode"]
                .as_u64()
                .or(volume[kind]["defaultMode"].as_u64());
            let mode = mode.and_then(|mode| mode.try_into().ok());
            let file = File {
                content: content.into(),
                mode: mode.unwrap_or(DEFAULT_FILE_MODE),
            };
            files.insert(path.into(), file);
        };

        for source in sources_of(volume) {
            if let Some(token) = source.get("serviceAccountToken") {
                let value = self.tokens.get(text(&token["audience"]));
                add(
                    text(&token["path"]),
                    token,
                    value.map_or(&[], String::as_bytes),
                );
            }
            for item in items(&source["downwardAPI"]["items"]) {
                let value = self.value_from(item)?.unwrap_or_default();
                add(text(&item["path"]), item, value.as_bytes());
            }
            let Some(((id, reference), data)) =
                self.config_reference(source).zip(self.config_data(source)?)
            else {
                continue;
            };
            if items(&reference["items"]).next().is_none() {
                for (key, value) in data {
                    add(key, &Value::Null, value);
                }
            }
            for item in items(&reference["items"]) {
                if let Some(value) = key_of(data, text(&item["key"]), &id, reference)? {
                    add(text(&item["path"]), item, value);
                }
            }
        }
        Ok(files)
    }
}

/// Any other volume has the same fields as one source of a projected volume.
fn sources_of(volume: &Value) -> impl Iterator<Item = &Value> {
    items(&volume["projected"]["sources"]).chain([volume])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::kubelet::container::decode_config;
    use crate::k8s::objects::{ConfigId, Kind};
    use crate::model::observation::builder::yaml;

    const POD: &str = "
        metadata: {namespace: ns, labels: {a: b, c: d}}
        spec:
          containers: [{name: c, volumeMounts: [{name: all, mountPath: /all}, {name: tmp, mountPath: /tmp}]}]
          volumes:
            - {name: unmounted, secret: {secretName: missing}}
            - {name: tmp, emptyDir: {}}
            - name: all
              projected:
                defaultMode: 256
                sources:
                  - serviceAccountToken: {path: token, audience: vault}
                  - downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}]}
                  - configMap: {name: m, items: [{key: one, path: bin/run, mode: 493}]}
                  - secret: {name: missing, optional: true}";

    #[test]
    fn a_projected_volume_has_the_files_of_all_its_sources() {
        let mut container = PodContainer::new(yaml(POD), None).unwrap();
        let variables = Variables::new();
        let missing = container.volumes(&variables).err().unwrap();
        assert_eq!(missing, "needs ConfigMap ns/m, which does not exist");

        let data = decode_config(Kind::ConfigMap, &yaml("{data: {one: '1', two: '2'}}"));
        container
            .configs
            .insert(ConfigId::new(Kind::ConfigMap, "ns", "m"), data);
        container.tokens.insert("vault".into(), "jwt".into());
        let volumes = container.volumes(&variables).unwrap();

        let files: Vec<String> = volumes[0]
            .files
            .iter()
            .flatten()
            .map(|(path, file)| {
                format!(
                    "{} {:o} {}",
                    path.display(),
                    file.mode,
                    String::from_utf8_lossy(&file.content)
                )
            })
            .collect();
        assert_eq!(
            files,
            [
                "bin/run 755 1",
                "labels 400 a=\"b\"\nc=\"d\"",
                "token 400 jwt"
            ]
        );
        assert_eq!(
            (volumes[1].kind.as_str(), &volumes[1].files),
            ("emptyDir", &None)
        );
    }
}
