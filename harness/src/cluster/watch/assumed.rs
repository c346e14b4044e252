//! Remembers the ConfigMaps and Secrets that pods started without, even after the pods are gone.

use std::collections::BTreeMap;

use crate::k8s::objects::{ConfigId, Objects};
use crate::k8s::pod::Pod;
use crate::model::observation::{find_workload_id, missing_configs};

/// For each missing object, the first workload that needed it.
#[derive(Default)]
pub struct AssumedConfigs(BTreeMap<ConfigId, Consumer>);

struct Consumer {
    workload: String,
    /// A hook needs the object at once. Any other pod would just have waited for it.
    is_hook: bool,
}

impl AssumedConfigs {
    /// Takes note of a new version of a pod. `objects` must still hold the previous one.
    pub fn record_pod(&mut self, objects: &Objects, pod: &Pod) {
        let is_marked = |pod: &Pod| pod.metadata.annotations.assumed.is_some();
        let previous = objects.pods.get(&pod.metadata.uid);
        if !is_marked(pod) || previous.is_some_and(|previous| is_marked(previous)) {
            return;
        }
        for config in missing_configs(pod, objects) {
            if pod.is_assumed(&config) {
                self.0.entry(config).or_insert_with(|| Consumer {
                    workload: find_workload_id(objects, pod),
                    is_hook: objects.is_helm_hook(pod),
                });
            }
        }
    }

    /// Takes note that an object exists after all.
    pub fn record_config(&mut self, config: &ConfigId) {
        if self.0.get(config).is_some_and(|consumer| !consumer.is_hook) {
            self.0.remove(config);
        }
    }

    /// Returns each object with the ID of a workload that needed it.
    pub fn list(&self) -> Vec<(ConfigId, String)> {
        let entries = self.0.iter();
        entries
            .map(|(config, consumer)| (config.clone(), consumer.workload.clone()))
            .collect()
    }
}
